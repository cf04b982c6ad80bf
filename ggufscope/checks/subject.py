"""What rules look at."""

from collections.abc import Callable
from typing import Any, TypeVar

from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress

T = TypeVar("T")


class Subject:
    """One model under check."""

    def __init__(self, model: Model, settings: Settings, progress: Progress = no_progress) -> None:
        self.model = model
        self.settings = settings
        self.progress = progress
        self._shared: dict[object, Any] = {}

    def shared(self, work: Callable[["Subject"], T]) -> T:
        """The result of `work(self)`, computed once however many rules ask for it."""
        if work not in self._shared:
            self._shared[work] = work(self)
        result: T = self._shared[work]
        return result
