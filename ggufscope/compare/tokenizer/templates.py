"""Compares each chat template with the checkpoint's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gguf import Keys

from ggufscope.architectures.tokenizers import OWN_TEMPLATES
from ggufscope.compare.keys import text_diff
from ggufscope.compare.tokenizer.files import SETTINGS, TokenizerFiles, UnusableFileError, mapping
from ggufscope.compare.verdicts import Aspect, Verdict
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import chat_templates, read_vocabulary
from ggufscope.text import listing

MAX_TEMPLATES = 64
_DEFAULT = Keys.Tokenizer.CHAT_TEMPLATE
_JINJA, _JSON, _FOLDER = "chat_template.jinja", "chat_template.json", "additional_chat_templates"
_VERDICTS: dict[bool | None, Verdict] = {True: "matches", False: "differs", None: "not-verified"}


def compare_templates(
    model: Model, files: TokenizerFiles, whole: bool, render: bool = False
) -> Iterator[Aspect]:
    """`whole` is whether the checkpoint has its tokenizer, and so would have its templates."""
    ours, theirs = chat_templates(model), _read_templates(files)
    if not theirs and not whole:
        return
    for key in [*{**theirs, **ours}][: 2 * MAX_TEMPLATES]:
        if key in theirs:
            yield _compare(key, ours.get(key), theirs[key], files, model if render else None)
        elif key in OWN_TEMPLATES:
            files.notes.append(f"{key} is the converter's own, and the checkpoint has none.")
        else:
            yield Aspect(key, "differs", "the GGUF has this template, and the checkpoint has not")


def judge_template_keys(a: Model, b: Model, keys: Iterable[str]) -> list[Aspect]:
    """Runs both texts of each chat template among the changed `keys` of two GGUFs."""
    ours, theirs = chat_templates(a), chat_templates(b)
    changed = [key for key in keys if key in ours and key in theirs][:MAX_TEMPLATES]
    return [_by_prompts(key, (ours[key], theirs[key]), ("A", "B"), a) for key in changed]


def _compare(
    key: str, ours: str | None, by_file: dict[str, str], files: TokenizerFiles, run: Model | None
) -> Aspect:
    """With `run`, texts that differ are run with that model's special tokens."""
    if len(set(by_file.values())) > 1:
        files.notes.append(
            f"The checkpoint contradicts itself: {listing([*by_file], separator=' and ')} hold "
            f"different templates for {key}. The converter takes the one in {SETTINGS} if it can, "
            "and transformers a .jinja file."
        )
    used = {file: text for file, text in by_file.items() if file.endswith(".jinja")} or by_file
    file, theirs = next(iter(used.items()))
    if ours is None:
        return Aspect(key, "differs", f"the GGUF lacks the template in {file}")
    # The converter keeps a byte order mark that an editor put in the file.
    if same := [name for name, text in used.items() if text == ours.removeprefix("\ufeff")]:
        return Aspect(key, "matches", f"the same text as in {listing(same)}")
    lines = text_diff(ours, theirs, ("GGUF", file))
    if run is None:
        return Aspect(key, "differs", f"it is not the text in {file}", lines)
    found = _by_prompts(key, (ours, theirs), ("GGUF", file), run)
    if found.verdict == "matches":
        files.notes.append(f"{key} is not the text in {file}, but {found.message}.")
    shown = "\n".join(filter(None, (found.text_diff, lines)))
    return Aspect(key, found.verdict, f"against {file}, {found.message}", shown)


def _by_prompts(key: str, texts: tuple[str, str], names: tuple[str, str], model: Model) -> Aspect:
    from ggufscope.chat.equivalence import compare_prompts
    from ggufscope.chat.prompts import Ends

    found = compare_prompts(texts, names, Ends.of(read_vocabulary(model)))
    titles = f"prompt of {names[0]}", f"prompt of {names[1]}"
    lines = text_diff(*found.prompts, titles) if found.prompts else None
    return Aspect(key, _VERDICTS[found.same], found.message, lines)


def _read_templates(files: TokenizerFiles) -> dict[str, dict[str, str]]:
    """By GGUF key, and then by file."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    named = [name for name in files.names_in(_FOLDER) if name.endswith(".jinja")]
    if len(named) > MAX_TEMPLATES:
        raise UnusableFileError(_FOLDER, f"it has over {MAX_TEMPLATES} templates")
    paths = {_JINJA: "default"} | {f"{_FOLDER}/{n}": n.removesuffix(".jinja") for n in named}
    for path, name in paths.items():
        if (text := files.text(path)) is not None:
            found[_key(name)][path] = text
    for file in (SETTINGS, _JSON):
        for name, text in _listed(file, (files.json(file) or {}).get("chat_template")).items():
            found[_key(name)][file] = text
    return dict(found)


def _listed(file: str, value: object) -> dict[str, str]:
    """By name, from one text, a list of names and texts, or a mapping."""
    if isinstance(value, list):
        value = {str(entry.get("name")): entry.get("template") for entry in map(mapping, value)}
    found = value if isinstance(value, dict) else {} if value is None else {"default": value}
    texts = {name: text for name, text in found.items() if isinstance(text, str)}
    if len(texts) < len(found):
        raise UnusableFileError(file, "its chat_template is neither text nor named texts")
    if len(found) > MAX_TEMPLATES:
        raise UnusableFileError(file, f"it has over {MAX_TEMPLATES} templates")
    return texts


def _key(name: str) -> str:
    return _DEFAULT if name == "default" else f"{_DEFAULT}.{re.sub('[^A-Za-z0-9]', '_', name)}"
