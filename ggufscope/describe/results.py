"""What the library's `memory` and `rope` give. Their fields are named as in the commands' JSON."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # so that only those who ask pay for loading them
    from ggufscope.describe.memory.estimate import Memory
    from ggufscope.describe.rope.explanation import Rope, RotatingBlocks

_ROTATE_KEYWORDS = (
    *("mode", "n_dims", "n_ctx_orig", "freq_base", "freq_scale", "ext_factor", "attn_factor"),
    *("beta_fast", "beta_slow", "sections", "freq_factors"),
)


@dataclass(frozen=True, slots=True)
class MemoryResult:
    """The bytes that a model's weights and cache take in llama.cpp, without compute buffers."""

    source: str
    context: int | None
    """For each sequence."""
    sequences: int
    cache_type: str
    weights_bytes: int
    weights_exact: bool
    kv_cache_bytes: int | None
    """With any recurrent state. None if `declined` says why."""
    total_bytes: int | None
    declined: str | None
    assumptions: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RopeResult:
    """How a model encodes position. What does not apply, or is not known, is None."""

    encoding: str
    """`rope`, `learned`, `buckets`, `relative`, `alibi`, `none` or `unknown`."""
    explanation: str | None
    context: int | None
    layers: tuple[int, ...] | None
    """The blocks that rotate with these arguments."""
    head_size: int | None
    rotates_last: bool
    """Whether the rotated channels end each head, where they usually start it."""
    obstacles: tuple[str, ...]
    """Why an argument is not known, or cannot be used."""
    mode: str | None = None
    n_dims: int | None = None
    n_ctx_orig: int | None = None
    freq_base: float | None = None
    freq_scale: float | None = None
    ext_factor: float | None = None
    attn_factor: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    sections: tuple[int, ...] | None = None
    freq_factors: tuple[float, ...] | None = field(default=None, repr=False)
    sliding: "RopeResult | None" = None
    """The sliding-window blocks, if they have arguments of their own."""

    @property
    def arguments(self) -> dict[str, Any] | None:
        """The keywords for `rotate`. None if nothing rotates, or if there are `obstacles`."""
        if self.encoding != "rope" or self.obstacles:
            return None
        return {name: getattr(self, name) for name in _ROTATE_KEYWORDS}


def memory_result(found: "Memory") -> MemoryResult:
    return MemoryResult(**{name: getattr(found, name) for name in MemoryResult.__match_args__})


def rope_result(report: "Rope") -> RopeResult:
    def of(group: "RotatingBlocks | None", sliding: RopeResult | None) -> RopeResult:
        given = group.arguments if group else {}
        return RopeResult(
            report.kind,
            report.explanation or None,
            report.context,
            group.layers if group else None,
            group.head_size if group else None,
            report.rotates_last,
            group.obstacles if group else (),
            sliding=sliding,
            **{name: given[name].value for name in _ROTATE_KEYWORDS if name in given},
        )

    return of(report.full, of(report.sliding, None) if report.sliding else None)
