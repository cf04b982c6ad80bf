"""A checkpoint's tokenizer files, each read once and when first needed."""

import json
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar, cast

from ggufscope.compare.checkpoint.config import Config, mapping
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.errors import GGUFScopeError, MissingSourceError
from ggufscope.formats.sentencepiece import PieceModel, parse_piece_model
from ggufscope.model.tokenizer import MAX_TOKENS
from ggufscope.sources.resolve import open_folder
from ggufscope.text import byte_size, shorten

TOKENIZER = "tokenizer.json"
SETTINGS = "tokenizer_config.json"
CONFIG = "config.json"
GENERATION = "generation_config.json"

MAX_FILE_BYTES = 64 * 2**20
"""Twice Gemma's tokenizer.json, the largest in common use."""

_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_T = TypeVar("_T")


class UnusableFileError(Exception):
    """Stops the part of the comparison that needs this file, and no other."""

    def __init__(self, filename: str, reason: str) -> None:
        super().__init__(filename, reason)
        self.filename, self.reason = filename, reason


def sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class TokenizerFiles:
    """Each method gives None for an absent file, and raises UnusableFileError for a bad one."""

    def __init__(self, checkpoint: Checkpoint, parsed: dict[str, object] | None = None) -> None:
        """Comparisons with one checkpoint that share `parsed` read each file once."""
        self._checkpoint = checkpoint
        self._parsed = {} if parsed is None else parsed
        self.config = Config(checkpoint.config or {}).raw
        self.notes: list[str] = []
        """What the reader should know that is no difference, such as two files at odds."""

    def json(self, filename: str) -> dict[str, Any] | None:
        return self._read(filename, _json_object)

    def text(self, filename: str) -> str | None:
        """With line ends as Python reads them, since the converter and transformers both do so."""
        return self._read(
            filename, lambda raw: raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        )

    def piece_model(self, filename: str) -> PieceModel | None:
        return self._read(filename, lambda raw: parse_piece_model(raw, MAX_TOKENS))

    def names_in(self, folder: str) -> list[str]:
        """The files in a subfolder. A lone safetensors file has none."""
        try:
            inner = self._checkpoint.filenames and open_folder(f"{self._checkpoint.name}/{folder}")
            if not inner:
                return []
            with closing(inner):
                return inner.filenames()
        except MissingSourceError:
            return []
        except GGUFScopeError as error:
            raise UnusableFileError(folder, error.message) from None

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.json(SETTINGS) or {}

    @cached_property
    def class_settings(self) -> dict[str, Any]:
        """The settings that override tokenizer.json. The generic class takes that file as it is."""
        generic = self.settings.get("tokenizer_class") in _GENERIC_CLASSES
        return {} if generic and self.json(TOKENIZER) is not None else self.settings

    def steps(self, stage: str) -> list[dict[str, Any]]:
        """One stage of tokenizer.json, such as its `normalizer`, with sequences spread out."""
        found, waiting = [], [(self.json(TOKENIZER) or {}).get(stage)]
        while waiting:
            step = mapping(waiting.pop())
            if step.get("type") == "Sequence":
                waiting += [inner for value in step.values() for inner in sequence(value)][::-1]
            elif step:
                found.append(step | {"type": str(step.get("type"))})
        return found

    def _read(self, filename: str, parse: Callable[[bytes], _T]) -> _T | None:
        if filename not in self._parsed:
            try:
                self._parsed[filename] = self._load(filename, parse)
            except GGUFScopeError as error:
                self._parsed[filename] = UnusableFileError(filename, error.message)
            except (ValueError, RecursionError) as error:
                self._parsed[filename] = UnusableFileError(filename, shorten(str(error), 120))
        found = self._parsed[filename]
        if isinstance(found, UnusableFileError):
            raise found
        return cast("_T | None", found)

    def _load(self, filename: str, parse: Callable[[bytes], _T]) -> _T | None:
        source = self._checkpoint.open(filename)
        if source is None:
            return None
        too_large = ValueError(f"it is over the limit of {byte_size(MAX_FILE_BYTES)}")
        if (source.size or 0) > MAX_FILE_BYTES:
            raise too_large
        raw = source.read_up_to(0, MAX_FILE_BYTES + 1 if source.size is None else source.size)
        if len(raw) > MAX_FILE_BYTES:
            raise too_large
        if raw.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, and `git lfs pull` fetches the real file")
        return parse(raw)


def _json_object(raw: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(raw)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError("its JSON is not an object")
    return parsed
