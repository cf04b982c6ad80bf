"""The three answers that a comparison can give, about one thing or about a whole model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["matches", "differs", "not-verified"]
"""`not-verified` is for what was there to compare, and could not be shown right or wrong."""


@dataclass(frozen=True, slots=True)
class Aspect:
    """The verdict on something that is neither a tensor nor a number in config.json."""

    name: str
    """The GGUF key that it concerns, if there is one. `--ignore` matches it."""
    verdict: Verdict
    message: str
    """What each side has, or why that could not be told. No full stop."""
    text_diff: str | None = None


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """One known difference settles it. Otherwise, one doubt does."""
    found = set(verdicts)
    return "differs" if "differs" in found else "not-verified" if found - {"matches"} else "matches"
