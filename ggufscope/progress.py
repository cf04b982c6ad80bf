"""How long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all, in any one unit."""


def no_progress(done: int, total: int) -> None:
    """The callback for callers that do not watch."""
