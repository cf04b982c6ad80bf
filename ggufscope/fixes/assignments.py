"""Turns `--set` and `--set-file` into edits, in the type that each key has or should have."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGUFValueType as Type
from gguf import Keys, LlamaFileType, PoolingType, TokenType

from ggufscope.architectures import keys, spec_for
from ggufscope.checks.loader import key_types
from ggufscope.errors import UsageError
from ggufscope.formats.header import MAX_HEADER_BYTES, MAX_NAME_BYTES, type_name
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind, Model
from ggufscope.sizes import read_count
from ggufscope.sources.base import named_errors
from ggufscope.text import byte_size, encode, nearest, shorten

_TYPES = {type_name(each): each for each in Type if each is not Type.ARRAY}
_AS_TYPE = rf":(?P<type>{'|'.join(_TYPES)})(?P<array>\[\])?"
_TARGET = re.compile(rf"(?s)(?P<key>.+?)(?:{_AS_TYPE}|\[(?P<index>[0-9]{{1,18}})\])?")
_TOKEN_ID = re.compile(r"tokenizer\.ggml\.\w+_token_id|\w+\.decoder_start_token_id")
_NAMED_VALUES: dict[str, type[IntEnum]] = {
    "file_type": LlamaFileType,
    "pooling_type": PoolingType,
    "token_type": TokenType,
}
# Standard keys that llama.cpp's loader does not read, by how their names end. The rest are text.
_OTHER_TYPES = {
    (".count", ".quantization_version", ".alignment", ".file_type", "_id"): Type.UINT32,
    (".top_k", ".penalty_last_n", ".mirostat"): Type.INT32,
    ("_p", "_probability", "_threshold", ".temp", "_repeat", "_tau", "_eta"): Type.FLOAT32,
}
_TEXT_ARRAYS = (Keys.General.TAGS, Keys.General.LANGUAGES, Keys.Tokenizer.CHAT_TEMPLATES)


class Assignment(NamedTuple):
    target: str
    """`KEY`, `KEY:TYPE`, `KEY:TYPE[]` or `KEY[INDEX]`."""
    value: object
    """Text is read by the key's type. A program may give the value itself."""
    file: str | None = None
    """The file that the text came from."""

    @property
    def key(self) -> str:
        return _parts(self.target)["key"]


class _Shape(NamedTuple):
    type: Type
    array: bool | None = False
    """None if one value and an array are both right, as for a size for each block."""


def _parts(target: str) -> re.Match[str]:
    parts = _TARGET.fullmatch(target)
    if not parts or len(encode(parts["key"])) > MAX_NAME_BYTES:
        raise UsageError(f"'{shorten(target)}' is not a key's name", remedy="Write KEY=VALUE.")
    return parts


def read_assignment(target: str, path: str | os.PathLike[str]) -> Assignment:
    """Read a value from a text file, with whatever line ends and byte order mark."""
    name = os.fspath(path)
    with named_errors(name), Path(name).expanduser().open("rb") as file:
        raw = file.read(MAX_HEADER_BYTES + 1)
    if len(raw) > MAX_HEADER_BYTES:
        cause = f"it is over the {byte_size(MAX_HEADER_BYTES)} that a header may take"
        raise UsageError(cause, source=name, remedy="Name the file that holds the value.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        remedy = "Save it as UTF-8."
        raise UsageError(
            "it is not UTF-8", source=name, offset=error.start, remedy=remedy
        ) from None
    if not text.strip():
        raise UsageError("it is empty", source=name, remedy="To drop a key, use --remove.")
    return Assignment(target, text.replace("\r\n", "\n").replace("\r", "\n"), name)


def edit_for(assignment: Assignment, model: Model) -> Edit:
    """Raises UsageError if the key's type is not known, or the value cannot be read as that."""
    parts, value = _parts(assignment.target), assignment.value
    key = parts["key"]
    if hasattr(value, "tolist"):  # from numpy
        value = value.tolist()
    if parts["type"]:
        shape = _Shape(_TYPES[parts["type"]], bool(parts["array"]))
    else:
        shape = _shape(key, value, model)
    if parts["index"]:
        return Edit.set_items(key, {int(parts["index"]): _item(key, shape.type, value, model)})
    if shape.array:
        items = _items(key, value, bool(assignment.file))
        return Edit.set(key, shape.type, (_item(key, shape.type, item, model) for item in items))
    if assignment.file and isinstance(value, str):
        value = _file_text(key, value, assignment.file)
    return Edit.set(key, shape.type, _item(key, shape.type, value, model))


def _shape(key: str, value: object, model: Model) -> _Shape:
    """Return the stored type, or else the standard one."""
    standard = dict(_standard_keys(model))
    usual = standard.get(key) or standard.get(_pattern(key))
    stored = model.fields.get(key)
    own = stored and _Shape(stored.types[:2][-1], stored.items is not None)
    if usual and usual.array is None:
        usual = usual._replace(array=_is_list(value))
        return own if own and own.array == usual.array else usual
    if own and own.type is Type.ARRAY:
        remedy = f"Give it a flat type, as in {key}:u32[]=…, or remove it."
        raise UsageError(f"{key} is an array of arrays", source=model.source.name, remedy=remedy)
    if found := own or usual:
        return found
    near = nearest(key, dict.fromkeys(k for k in (*model.fields, *standard) if "{" not in k))
    raise UsageError(
        f"{shorten(key)} is neither in the file nor a standard key, so its type is not known",
        source=model.source.name,
        remedy=f"{near} To add it, give a type, as in {shorten(key)}:str=… or :u32, :f32, :bool, "
        ":i32[].".strip(),
    )


def _pattern(key: str) -> str:
    """Return the key as the gguf package spells it, with `{id}` or `{name}`."""
    if key.startswith(f"{Keys.Tokenizer.CHAT_TEMPLATE}."):
        return Keys.Tokenizer.CHAT_TEMPLATE_N
    return re.sub(r"\.[0-9]+\.", ".{id}.", key)


def _standard_keys(model: Model) -> Iterator[tuple[str, _Shape]]:
    """Yield the keys that the format or llama.cpp defines. Of two with one name, the last holds."""
    groups = (vars(group).items() for group in (Keys.General, Keys.Tokenizer, Keys.Adapter))
    for key in (key for group in groups for name, key in group if name.isupper()):
        types = (each for endings, each in _OTHER_TYPES.items() if key.endswith(endings))
        flag = key.startswith("tokenizer.ggml.add_")
        yield key, _Shape(Type.BOOL if flag else next(types, Type.STRING), key in _TEXT_ARRAYS)
    yield "general.source.huggingface.repository", _Shape(Type.STRING)
    typed = [*key_types.model_keys(model), *key_types.adapter_keys(model)]
    typed += key_types.projector_keys(model) if model.kind is Kind.PROJECTOR else ()
    typed += key_types.imatrix_keys(model)
    yield from ((each.key, _Shape(each.type, each.array)) for each in typed)
    spec = spec_for(model.architecture)
    common = (each for each in vars(keys).values() if isinstance(each, keys.Key))
    forms = {keys.Form.SCALAR: False, keys.Form.PERIOD: False, keys.Form.LIST: True}
    for each in (*common, *keys.COMMON_KEYS, *(spec.keys_by_name.values() if spec else ())):
        yield each.full_name(model.architecture or ""), _Shape(each.type, forms.get(each.form))


def _is_list(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, list | tuple)
    return read_count(value) is None and any(sign in value.strip() for sign in "[,\n")


def _items(key: str, value: object, from_file: bool) -> list[Any]:
    """Read a JSON array, or items with commas between them, or a file's lines."""
    if isinstance(value, list | tuple):
        return list(value)
    text = str(value).strip()
    if not text.startswith("["):
        lines = from_file and "\n" in text
        items = str(value).strip("\n").split("\n") if lines else map(str.strip, text.split(","))
        return list(items) if text else []
    try:
        return list(json.loads(text))
    except (ValueError, RecursionError) as error:
        remedy = 'Write it as [1, 2] or ["a", "b"], or without brackets as a,b.'
        raise UsageError(f"{key}: the array is not JSON: {error}", remedy=remedy) from None


def _file_text(key: str, text: str, file: str) -> str:
    """A template keeps its final line break, as in a conversion. A single line loses it."""
    if not key.startswith(Keys.Tokenizer.CHAT_TEMPLATE):
        return text if "\n" in text.strip("\n") else text.strip("\n")
    with suppress(ValueError, RecursionError):
        json.loads(text)
        remedy = "Name a .jinja file, or give the checkpoint's folder as --from."
        raise UsageError("this is JSON, not a template", source=file, remedy=remedy)
    return text


def _item(key: str, value_type: Type, value: Any, model: Model) -> Any:
    """Read text as a value of that type. Other text stays, and is refused when applied."""
    if not isinstance(value, bool | int | float | str):
        cause = f"{key} is {type_name(value_type)}, which cannot hold {shorten(repr(value))}"
        raise UsageError(cause, remedy="Give one number, text or truth value.")
    if value_type is Type.STRING:
        return value
    if _TOKEN_ID.fullmatch(key):
        return _token_id(key, value, model)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if value_type is Type.BOOL:
        return {"true": True, "false": False, "1": True, "0": False}.get(text.lower(), value)
    if value_type in (Type.FLOAT32, Type.FLOAT64):
        with suppress(ValueError):
            return number if math.isfinite(number := float(text)) else value
        return value
    if (count := read_count(text.removeprefix("-"))) is not None:
        return -count if text.startswith("-") else count
    named = _NAMED_VALUES.get(key.rpartition(".")[2], ())
    ids = {each.name.removeprefix("MOSTLY_").removeprefix("ALL_"): int(each) for each in named}
    return ids.get(text.upper(), value)


def _token_id(key: str, value: Any, model: Model) -> Any:
    """A token is given by its id or by its text."""
    tokens = model.strings(Keys.Tokenizer.LIST)
    if isinstance(value, str) and (number := read_count(value)) is not None:
        value = number
    if tokens is None:
        return value
    if isinstance(value, str):
        ids = (n for n, token in enumerate(tokens.raw()) if token == encode(value))
        if (found := next(ids, None)) is not None:
            return found
        cause = f'{key}: no token is "{shorten(value)}"'
    elif isinstance(value, int) and not 0 <= value < len(tokens):
        cause = f"{key}: there is no token {value}"
    else:
        return value
    remedy = f"Give a token's exact text, or an id from 0 to {len(tokens) - 1}."
    raise UsageError(cause, source=model.source.name, remedy=remedy)
