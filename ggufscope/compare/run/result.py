"""What a run found."""

from dataclasses import dataclass

from ggufscope.compare.metadata.items import Verdict
from ggufscope.compare.run.layers import LayerError, Part
from ggufscope.compare.run.recording import OutputKind
from ggufscope.compare.run.tokens import TokenComparison
from ggufscope.llamacpp.perplexity import Divergence

CLOSE_ERROR = 0.05
"""A wrong setting can hide in a larger error than this, even where the types explain it."""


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
        return self.tokens is not None and not self.tokens.ordinary
