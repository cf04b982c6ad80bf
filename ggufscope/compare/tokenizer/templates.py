"""Compares each chat template with the checkpoint's."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gguf import Keys

from ggufscope.architectures.tokenizer_conversions import OWN_TEMPLATES
from ggufscope.compare.keys import text_diff
from ggufscope.compare.tokenizer.files import SETTINGS, TokenizerFiles, UnusableFileError, mapping
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import chat_templates
from ggufscope.text import listing

MAX_TEMPLATES = 64
_DEFAULT = Keys.Tokenizer.CHAT_TEMPLATE
_JINJA, _JSON, _FOLDER = "chat_template.jinja", "chat_template.json", "additional_chat_templates"


def compare_templates(model: Model, files: TokenizerFiles, whole: bool) -> Iterator[Aspect]:
    """`whole` is whether the checkpoint has its tokenizer, and so would have its templates."""
    ours, theirs = chat_templates(model), _read_templates(files)
    if not theirs and not whole:
        return
    for key in [*{**theirs, **ours}][: 2 * MAX_TEMPLATES]:
        if key in theirs:
            yield _compare(key, ours.get(key), theirs[key], files)
        elif key in OWN_TEMPLATES:
            files.notes.append(f"{key} is the converter's own, and the checkpoint has none.")
        else:
            yield Aspect(key, "differs", "the GGUF has this template, and the checkpoint has not")


def _compare(key: str, ours: str | None, by_file: dict[str, str], files: TokenizerFiles) -> Aspect:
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
    return _judge_other_text(key, ours, theirs, file)


def _judge_other_text(key: str, ours: str, theirs: str, file: str) -> Aspect:
    """The verdict on two templates whose texts are not the same."""
    lines = text_diff(ours, theirs, ("GGUF", file))
    return Aspect(key, "differs", f"it is not the text in {file}", lines)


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
    if not all(isinstance(text, str) for text in found.values()):
        raise UnusableFileError(file, "its chat_template is neither text nor named texts")
    if len(found) > MAX_TEMPLATES:
        raise UnusableFileError(file, f"it has over {MAX_TEMPLATES} templates")
    return found


def _key(name: str) -> str:
    return _DEFAULT if name == "default" else f"{_DEFAULT}.{re.sub('[^A-Za-z0-9]', '_', name)}"
