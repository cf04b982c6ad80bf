"""The order of a run. The files of one title go together, so that nothing of them is kept for
long. Companions go last, when their models are known."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

from ggufscope.checks.checked import Checked, check_open, open_or_fail, with_result
from ggufscope.checks.release.context import base_for
from ggufscope.checks.release.judging import with_siblings
from ggufscope.checks.release.naming import Title, by_title, can_reopen, title_of
from ggufscope.checks.release.portrait import Portrait, Trait, portrait_of
from ggufscope.checks.release.siblings import kin_groups, standings
from ggufscope.checks.runner import chosen_rules, fails
from ggufscope.checks.settings import Settings
from ggufscope.checks.subject import Context
from ggufscope.errors import GGUFScopeError
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress


@dataclass(slots=True)
class Round:
    names: list[str]
    settings: Settings
    context: Context
    progress_of: Callable[[], AbstractContextManager[Progress]]
    keep_tensors: bool
    done: dict[str, Checked] = field(default_factory=dict)
    errors: list[GGUFScopeError] = field(default_factory=list)
    siblings: list[list[str]] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)

    def check_all(self, typed: set[str]) -> list[Checked]:
        """A companion and a model that were both `typed` belong together wherever they lie."""
        models: dict[str, list[str]] = defaultdict(list)
        named = []
        for title, names in by_title(self.names).items():
            for name in filter(can_reopen, self._check_title(title, names)):
                models[title.folder].append(name)
                named += [name] if name in typed else []
        by_base = defaultdict(list)
        for name in self.waiting:
            folder = title_of(name).folder
            by_base[base_for(folder, models, named if name in typed else ())].append(name)
        for base, names in by_base.items():
            with ExitStack() as closing:
                context = _opened(base, closing) if isinstance(base, str) else base
                for name in names:
                    self._check(name, context, may_wait=False)
        return [self.done[name] for name in self.names if name in self.done]

    def _check_title(self, title: Title, names: list[str]) -> list[str]:
        """Gives the soundest quant of each model among them."""
        traits = self._traits(names)
        portraits: list[Portrait] = []
        may_wait = len(self.names) > 1 and self.context.base is None
        for name in names:
            if portrait := self._check(name, self.context, may_wait, traits):
                for earlier in (*portraits[:1], *portraits[-1:]):
                    portrait.share(earlier)
                portraits.append(portrait)
        groups = kin_groups(portraits, title.names_a_model) if portraits else []
        for portrait, standing in standings(groups):
            one = self.done[portrait.name]
            self.done[portrait.name] = with_result(
                one, with_siblings(one.result, portrait.name, standing)
            )
        for group in groups if traits else ():
            if len(group) > 1:
                self.siblings.append([self.done[p.name].result.source for p in group])
        return [min(group, key=self._faults).name for group in groups]

    def _faults(self, portrait: Portrait) -> int:
        return sum(fails(found, strict=True) for found in self.done[portrait.name].result.findings)

    def _traits(self, names: list[str]) -> set[Trait]:
        """A file that ignores a rule still has a say in it for the others."""
        chosen = {rule.name for rule in chosen_rules(self.settings)} if len(names) > 1 else set()
        return {trait for trait in Trait if trait in chosen}

    def _check(
        self, name: str, context: Context, may_wait: bool, traits: Iterable[Trait] = ()
    ) -> Portrait | None:
        settings = self.settings.for_file(name)
        try:
            if isinstance(model := open_or_fail(name, settings), Checked):
                self.done[name] = model
                return None
            with model, self.progress_of() as progress:
                if may_wait and model.kind.is_companion and can_reopen(name):
                    self.waiting.append(name)
                    return None
                one = check_open(model, settings, progress, context)
                portrayed = model.kind is Kind.MODEL and can_reopen(name)
                portrait = portrait_of(model, name, settings, set(traits)) if portrayed else None
        except GGUFScopeError as error:
            self.errors.append(error)
            return None
        self.done[name] = one if self.keep_tensors else one._replace(tensors={})
        if portrait:
            found = ((finding.rule, finding.severity) for finding in one.result.findings)
            portrait.disproved = ("reference", "error") in found
        return portrait


def _opened(base: str, closing: ExitStack) -> Context:
    try:
        return Context(closing.enter_context(Model.open(base)))
    except GGUFScopeError as error:
        return Context(why_no_base=f"the model beside it could not be read again: {error.cause}")
