"""What rules look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ggufscope.checks.settings import Settings
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress

if TYPE_CHECKING:
    from ggufscope.compare.checkpoint.files import Checkpoint

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Context:
    """The other files that a file is checked against, open."""

    base: Model | None = None
    why_no_base: str = "the run has no model beside it"
    reference: "Model | Checkpoint | None" = None


ALONE = Context()


class Subject:
    """One model under check."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        progress: Progress = no_progress,
        context: Context = ALONE,
    ) -> None:
        self.model = model
        self.settings = settings
        self.progress = progress
        self.context = context
        self._shared: dict[object, Any] = {}

    def shared(self, work: Callable[["Subject"], T]) -> T:
        """The result of `work(self)`, computed once however many rules ask for it."""
        if work not in self._shared:
            self._shared[work] = work(self)
        result: T = self._shared[work]
        return result
