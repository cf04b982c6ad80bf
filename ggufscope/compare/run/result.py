"""What a run is asked to do, and what it found. Every diff loads this, so it imports little."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ggufscope.errors import UsageError

if TYPE_CHECKING:
    from ggufscope.compare.metadata.items import Verdict
    from ggufscope.compare.run.layers import LayerError, Part
    from ggufscope.compare.run.recording import OutputKind
    from ggufscope.compare.run.tokens import TokenComparison
    from ggufscope.llamacpp.perplexity import Divergence

PathName = str | os.PathLike[str]

CLOSE_ERROR = 0.05
"""A wrong setting can hide in a larger error than this, even where the types explain it."""


@dataclass(frozen=True, slots=True)
class RunOptions:
    llama_cpp: PathName | None = None
    python: PathName | None = None
    text: PathName | None = None
    save_run: PathName | None = None
    trust_remote_code: bool = False
    threads: int | None = None
    serve: Callable[[dict[str, Any]], None] | None = None
    """Answers requests in place of a new Python process: see `torch_script.serve`."""

    def require_unused(self) -> None:
        """Raise UsageError if an option that only a run uses is given. For a diff without one."""
        for name in ("llama_cpp", "text", "trust_remote_code"):
            if getattr(self, name):
                raise UsageError(f"--{name.replace('_', '-')} is for a run", remedy="Add --run.")


@dataclass(frozen=True, slots=True)
class RunResult:
    """The `run` of `diff --json`. docs/debugging-a-conversion.md describes each field."""

    verdict: Verdict
    """Of the tokens and the outputs together."""
    outputs_verdict: Verdict
    kind: OutputKind
    llama_cpp: str | None
    reference: str | None
    text: str
    """The name of the text: `built-in`, `recorded` or that of its file."""
    positions: int
    error: float | None
    """Relative; None if the outputs could not be compared."""
    allowed_error: float
    kl_divergence: float | None
    top_token_agreement: float | None
    first_position: int | None
    first_layer: int | None
    first_part: Part | None
    layers: tuple[LayerError, ...]
    tokens: TokenComparison | None
    perplexity: Divergence | None
    """llama-perplexity's figures, between two GGUFs. The two fields above repeat them."""
    window: int | None
    """The shortest sliding window that the run is too short to cross."""
    notes: tuple[str, ...]

    @property
    def settles_outputs(self) -> bool:
        """Whether the outputs agree closely enough to vouch for what the files leave open."""
        close = self.error is not None and self.error <= CLOSE_ERROR
        return self.outputs_verdict == "matches" and close and self.window is None

    @property
    def settles_tokens(self) -> bool:
        """Whether both tokenizers were given the samples, and agree on ordinary text."""
        return self.tokens is not None and self.tokens.samples > 1 and not self.tokens.ordinary

    @property
    def place(self) -> str | None:
        """Where the outputs first go wrong, such as "layer 17, feed-forward"."""
        if self.first_layer is not None:
            return f"layer {self.first_layer}" + (f", {self.first_part}" if self.first_part else "")
        places = {"embedding": "the embedding", "output": "the norm or head after the layers"}
        return places.get(self.first_part or "")

    @property
    def summary(self) -> str:
        """What the run found, as a clause."""
        if self.outputs_verdict == "differs":
            return "the outputs differ" + (f", first in {self.place}" if self.place else "")
        if self.verdict == "differs":
            return "ordinary text gets other ids"
        if self.outputs_verdict == "not-verified":
            return "the outputs are not verified"
        rare = self.tokens is not None and self.tokens.rare > 0
        return "the outputs agree" + ", though some rare text gets other ids" * rare
