"""Decides what to run: which output a model gives, and on how long a text."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ggufscope.compare.run.recording import OutputKind
from ggufscope.compare.run.texts import PROSE
from ggufscope.compare.run.tokens import separator
from ggufscope.errors import UsageError
from ggufscope.llamacpp.inference import Runner
from ggufscope.model.model import Kind, Model
from ggufscope.model.tokenizer import Vocabulary, read_vocabulary
from ggufscope.sources.base import named_errors

DEFAULT_TOKENS = 256
PAST_WINDOW = 64
LEAST_PAST = 16
"""A run crosses a window if it goes this many tokens past it."""
MAX_LOGITS = 320_000_000
"""Positions times vocabulary. llama-results holds three copies of them, at four bytes each."""
MAX_WORK = 5 * 10**12
"""Positions times parameters, for a run that we lengthen: a few minutes on a laptop's CPU."""
MAX_TEXT_BYTES = 2**26
ADDED_TOKENS = 6
"""Room for BOS and EOS, and for the filler of `aligned`."""

_POOLING = {1: "mean", 2: "cls", 3: "last"}
_RANK = 4
_WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "window_size", "index_topk")
_LETTERS_PER_TOKEN = 8
_PREFIXES = 16


@dataclass(frozen=True, slots=True)
class Runnable:
    """A GGUF that llama.cpp can be given."""

    model: Model
    path: Path
    vocabulary: Vocabulary

    @classmethod
    def of(cls, model: Model) -> "Runnable":
        name = model.source.name
        if model.kind is not Kind.MODEL:
            cause = f"--run needs a language model, and this file's kind is {model.kind.value}"
            raise UsageError(cause, source=name, remedy="Leave out --run.")
        path = model.shards[0].source.path
        if path is None or not path.is_file():
            raise UsageError("--run needs a local file", source=name, remedy="Download it first.")
        if (vocabulary := read_vocabulary(model)) is None:
            cause = "--run needs a model with a vocabulary"
            raise UsageError(cause, source=name, remedy="Convert it again with its tokenizer.")
        return cls(model, path.absolute(), vocabulary)

    def setting(self, key: str) -> int:
        """Return one of the architecture's integer keys, or 0."""
        return max(self.model.integer(f"{self.model.architecture}.{key}") or 0, 0)

    def with_added(self, ids: list[int]) -> list[int]:
        """Return the ids of a text with the BOS and EOS that llama.cpp puts around it."""
        before, after = (
            [token] if self.vocabulary.adds(role) and token is not None else []
            for role in ("bos", "eos")
            for token in [self.vocabulary.special_id(role)]
        )
        return [*before, *ids, *after]

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.dims) for tensor in self.model.tensors)

    @property
    def context(self) -> int:
        return self.setting("context_length") or DEFAULT_TOKENS

    @property
    def pooling(self) -> str | None:
        return _POOLING.get(self.setting("pooling_type"))

    @property
    def labels(self) -> int:
        """How many scores a reranker or a classifier gives."""
        head = self.model.tensors_by_name.get("cls.output.weight")
        return math.prod(head.dims[1:]) if head else 1

    @property
    def server_flags(self) -> tuple[str, ...]:
        """What llama-server must be told, to run an embedding model or a reranker as it is."""
        if self.kind == "scores":
            return "--pooling", "rank"
        if "enc.output_norm.weight" in self.model.tensors_by_name:
            # llama_encode() attends both ways, but the server calls llama_decode().
            return "--override-kv", f"{self.model.architecture}.attention.causal=bool:false"
        return ()

    @property
    def causal(self) -> bool:
        flag = self.model.fields.get(f"{self.model.architecture}.attention.causal")
        return self.kind == "logits" and not (flag and flag.value is False)

    @property
    def kind(self) -> OutputKind:
        names = self.model.tensors_by_name
        if any(name.startswith("dec.") for name in names):
            return "generation"
        if self.setting("pooling_type") == _RANK or "cls.output.weight" in names:
            return "scores"
        causal = self.model.fields.get(f"{self.model.architecture}.attention.causal")
        headless = "output.weight" not in names
        encoder = causal is not None and causal.value is False and headless
        encoder = encoder or "enc.output_norm.weight" in names
        return "embeddings" if self.pooling or encoder else "logits"


def windows(subject: Runnable, config: Mapping[str, Any] | None) -> list[int]:
    """Return the lengths past which either side may attend or rotate otherwise, shortest first."""
    config = config or {}
    inner = config.get("text_config")
    config = {**config, **inner} if isinstance(inner, dict) else config
    found = [subject.setting("attention.sliding_window")]
    if config.get("use_sliding_window") is not False:
        found += [config.get(key, 0) for key in _WINDOW_KEYS]
    if "rope_factors_long.weight" in subject.model.tensors_by_name:
        found.append(subject.setting("rope.scaling.original_context_length"))
    return sorted({n for n in found if type(n) is int and 0 < n < subject.context - LEAST_PAST})


def choose_text(
    subject: Runnable, runner: Runner, given: str | None, crossing: list[int]
) -> tuple[str, int]:
    """Return the text to run, and a bound on its tokens.

    The user's text runs as far as the context and memory allow. Ours is repeated or cut, to pass
    every window that is affordable.
    """
    most = min(subject.context, max(MAX_LOGITS // len(subject.vocabulary.tokens), DEFAULT_TOKENS))
    wanted = most
    if given is None:
        affordable = min(most, MAX_WORK // max(subject.parameters, 1))
        lengths = [n + PAST_WINDOW for n in crossing if n + LEAST_PAST < affordable]
        wanted = min(most, max([DEFAULT_TOKENS, *lengths]))
    letters = wanted * _LETTERS_PER_TOKEN
    text = (given or PROSE * (letters // len(PROSE) + 1))[:letters]
    mark = separator(subject.vocabulary)
    # Prefixes of many lengths cost one process. Each round narrows the range that the last left.
    low, high, tokens = 1, len(text), 1
    for _ in range(2):
        sizes = sorted({low + (high - low) * n // _PREFIXES for n in range(1, _PREFIXES + 1)})
        prefixes = [text[:size].rstrip() for size in sizes]
        for size, ids in zip(sizes, runner.tokenize(prefixes, mark), strict=True):
            if len(ids) + ADDED_TOKENS > wanted:
                high = size
                break
            low, tokens = size, len(ids)
        if low == high:
            break
    return aligned(subject, runner, text[:low].rstrip()), tokens + ADDED_TOKENS


def aligned(subject: Runnable, runner: Runner, text: str) -> str:
    """Return the text with up to three more tokens, if llama-results needs them.

    It leaves no room to pad its two tensors to 16 bytes, and aborts unless one needs none.
    """
    if subject.kind != "logits" or len(subject.vocabulary.tokens) % 4 == 0:
        return text
    longer = [text + filler * count for count in range(4) for filler in (" a", ".", "\n", "7")]
    found = runner.tokenize(longer, separator(subject.vocabulary))
    fitting = [
        (ids[: len(found[0])] != found[0], len(ids), one)
        for one, ids in zip(longer, found, strict=True)
        if len(subject.with_added(ids)) % 4 == 0
    ]
    return min(fitting)[2] if fitting else text


def text_name(path: str | os.PathLike[str] | None) -> str:
    return Path(path).name if path else "built-in"


def read_text(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path)
    with named_errors(name), Path(path).expanduser().open("rb") as file:
        raw = file.read(MAX_TEXT_BYTES + 1)
    if len(raw) > MAX_TEXT_BYTES:
        raise UsageError("--text is over 64 MiB", source=name, remedy="Give a part of it.")
    try:
        text = raw.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError("--text is not UTF-8 text", source=name, remedy="Save it as UTF-8.")
    if not text.strip():
        raise UsageError("--text is empty", source=name, remedy="Give some text, or leave it out.")
    return text
