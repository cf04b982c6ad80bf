"""Compares chat templates by their texts and, where those differ, by their prompts.

`render` is False to run none. Sample prompts cannot show that two texts always agree, so by default
(None) they only explain a difference. Only True lets the same prompts count as a match.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gguf import GGUFValueType, Keys

from ggufscope.architectures.tokenizers import OWN_TEMPLATES
from ggufscope.compare.checkpoint.config import mapping
from ggufscope.compare.metadata.items import (
    DiffItem,
    Verdict,
    text_diff,
    tokenizer_item,
)
from ggufscope.compare.tokenizer.files import SETTINGS, TokenizerFiles, UnusableFileError
from ggufscope.model.edits import Edit
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import chat_templates, read_vocabulary
from ggufscope.text import listing

MAX_TEMPLATES = 64
_DEFAULT = Keys.Tokenizer.CHAT_TEMPLATE
_JINJA, _JSON, _FOLDER = "chat_template.jinja", "chat_template.json", "additional_chat_templates"
_VERDICTS: dict[bool | None, Verdict] = {True: "matches", False: "differs", None: "not-verified"}


def compare_templates(
    model: Model, files: TokenizerFiles, whole: bool, render: bool | None
) -> Iterator[DiffItem]:
    """Compare each template with the checkpoint's, which a `whole` tokenizer would include."""
    ours, theirs = chat_templates(model), _read_templates(files)
    if not theirs and not whole:
        return
    for count, key in enumerate({**theirs, **ours}):
        if key in theirs:
            run = count < MAX_TEMPLATES and render
            found = _compare(key, ours.get(key), theirs[key], files, model, run)
            text = next(iter(_in_force(theirs[key]).values()))
            yield found.fixed_by(
                Edit.set(key, GGUFValueType.STRING, text), *_names_edit(key, theirs)
            )
        elif key in OWN_TEMPLATES:
            files.notes.append(f"{key} is the converter's own, and the checkpoint has none.")
        else:
            message = "the GGUF has this template, and the checkpoint has not"
            yield tokenizer_item(key, "differs", message).fixed_by(
                Edit.remove(key), *_names_edit(key, theirs)
            )


def _names_edit(key: str, keys: Iterable[str]) -> list[Edit]:
    """Return the edit that keeps the list of named templates right, if `key` is a named one."""
    if key == _DEFAULT:
        return []
    listed = Keys.Tokenizer.CHAT_TEMPLATES
    names = sorted(other.removeprefix(f"{_DEFAULT}.") for other in keys if other != _DEFAULT)
    return [Edit.set(listed, GGUFValueType.STRING, names) if names else Edit.remove(listed)]


def _in_force(by_file: dict[str, str]) -> dict[str, str]:
    """Return the texts that transformers would use: a .jinja file goes before the others."""
    return {file: text for file, text in by_file.items() if file.endswith(".jinja")} or by_file


def compare_template_keys(
    a: Model, b: Model, keys: Iterable[str], render: bool | None
) -> list[DiffItem]:
    """Render both texts of each chat template among the changed `keys` of two GGUFs."""
    if render is False:
        return []
    ours, theirs = chat_templates(a), chat_templates(b)
    changed = [key for key in keys if key in ours and key in theirs][:MAX_TEMPLATES]
    return [_by_prompts(key, (ours[key], theirs[key]), ("A", "B"), a, render) for key in changed]


def _compare(
    key: str,
    ours: str | None,
    by_file: dict[str, str],
    files: TokenizerFiles,
    model: Model,
    render: bool | None,
) -> DiffItem:
    if len(set(by_file.values())) > 1:
        files.notes.append(
            f"The checkpoint contradicts itself: {listing([*by_file], separator=' and ')} hold "
            f"different templates for {key}. The converter takes the one in {SETTINGS} if it can, "
            "and transformers a .jinja file."
        )
    used = _in_force(by_file)
    file, theirs = next(iter(used.items()))
    if ours is None:
        return tokenizer_item(key, "differs", f"the GGUF lacks the template in {file}")
    # The converter keeps a byte order mark that an editor put in the file.
    if same := [name for name, text in used.items() if text == ours.removeprefix("\ufeff")]:
        return tokenizer_item(key, "matches", f"the same text as in {listing(same)}")
    lines = text_diff(ours, theirs, ("GGUF", file))
    if render is False:
        return tokenizer_item(key, "differs", f"it is not the text in {file}", lines)
    found = _by_prompts(key, (ours, theirs), ("GGUF", file), model, render)
    if found.verdict == "matches":
        files.notes.append(f"{key} is not the text in {file}, but {found.message}.")
    shown = "\n".join(filter(None, (found.text_diff, lines)))
    return tokenizer_item(key, found.verdict, f"against {file}, {found.message}", shown)


def _by_prompts(
    key: str, texts: tuple[str, str], names: tuple[str, str], model: Model, render: bool | None
) -> DiffItem:
    """Compare the prompts that two texts give, with the model's special tokens."""
    # Few diffs get here, and loading jinja2 would add a fifth to the start-up of every one.
    from ggufscope.chat.equivalence import compare_prompts
    from ggufscope.chat.prompts import Ends

    found = compare_prompts(texts, names, Ends.of(read_vocabulary(model)))
    titles = f"prompt of {names[0]}", f"prompt of {names[1]}"
    lines = text_diff(*found.prompts, titles) if found.prompts else None
    if not render and found.same is not False:
        accept = "; --render accepts that as a match" if found.same else ""
        return tokenizer_item(key, "differs", f"the text is not the same: {found.message}{accept}")
    return tokenizer_item(key, _VERDICTS[found.same], found.message, lines)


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
