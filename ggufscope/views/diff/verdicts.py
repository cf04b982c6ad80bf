"""The three verdicts in words and colours, the same in every part of the report."""

from collections import Counter
from collections.abc import Iterable

from ggufscope.compare.verdicts import Verdict
from ggufscope.render.document import Span, Tone

TONES: dict[Verdict, Tone] = {"matches": "good", "differs": "bad", "not-verified": "warn"}
_ONE: dict[Verdict, str] = {
    "matches": "matches",
    "differs": "differs",
    "not-verified": "not verified",
}
_SEVERAL: dict[Verdict, str] = _ONE | {"matches": "match", "differs": "differ"}


def verdict_text(verdict: Verdict) -> Span:
    return Span(_ONE[verdict], TONES[verdict])


def tally(verdicts: Iterable[Verdict]) -> str:
    """Such as "9 match, 1 differs"."""
    counts = Counter(verdicts)
    return ", ".join(
        f"{count:,} {(_ONE if count == 1 else _SEVERAL)[verdict]}"
        for verdict in TONES
        if (count := counts[verdict])
    )
