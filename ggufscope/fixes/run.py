"""Runs `fix`: find the models, plan for them all, write, and check the new files.

Nothing is written until every model has a plan, so a refusal leaves a release as it was.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ggufscope.checks.config import read_config
from ggufscope.checks.pipeline import run_check
from ggufscope.checks.rule import chosen_rules
from ggufscope.checks.settings import Settings, matches, split_names
from ggufscope.errors import MissingSourceError, UsageError
from ggufscope.fixes.assignments import Assignment, read_assignment
from ggufscope.fixes.draft import Draft, EditedSource
from ggufscope.fixes.plan import Planner, Request
from ggufscope.fixes.results import FixedModel, FixResult
from ggufscope.fixes.write import NewFile, link_notes, require_own_file, write_files
from ggufscope.model.discovery import distinct_models, find_models
from ggufscope.model.model import Model
from ggufscope.model.shards import Shard, shard_name
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.base import no_stale_copies
from ggufscope.sources.local import LocalSource, identity, walk
from ggufscope.sources.names import STDIN, display_name, has_gguf_suffix, scheme
from ggufscope.sources.resolve import is_local_folder
from ggufscope.sources.stores import in_store

ProgressBars = Callable[[str], AbstractContextManager[Progress]]
_Name = str | os.PathLike[str]
_COMPANION_KEYS = ("adapter.", "clip.", "controlvector.", "imatrix.")


def fix(
    source: _Name | Iterable[_Name],
    *,
    reference: _Name | None = None,
    set: Mapping[str, object] | None = None,
    set_file: Mapping[str, _Name] | None = None,
    remove: Iterable[str] = (),
    output: _Name | None = None,
    in_place: bool = False,
    ignore: Iterable[str] = (),
    data: bool | None = None,
    config: _Name | None = None,
) -> FixResult:
    """Change models' metadata, as `ggufscope fix` does. `reference` is its `--from`.

    With neither `output` nor `in_place`, it returns the plan and writes nothing. A settings file
    is read only if `config` names it. Raises GGUFScopeError if the job cannot be done.
    """
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not (names := [os.fspath(name) for name in given]):
        raise UsageError("the list of sources is empty", remedy="Name a model or a folder.")
    assignments = [Assignment(*pair) for pair in (set or {}).items()]
    assignments += [read_assignment(*pair) for pair in (set_file or {}).items()]
    job = Job(
        names,
        None if reference is None else os.fspath(reference),
        assignments,
        [remove] if isinstance(remove, str) else list(remove),
        None if output is None else Path(output),
        in_place,
        with_flags(Settings() if config is None else read_config(Path(config)), ignore, data),
    )
    return job.run()


def with_flags(stored: Settings, ignore: Iterable[str], data: bool | None) -> Settings:
    """Tensor data does not change, so it is scanned only if a flag or a setting asks for that."""
    if data is None:
        data = stored.require_complete if stored.data is None else stored.data
    return replace(stored.ignoring(split_names(ignore)), data=data)


@dataclass(frozen=True, slots=True)
class Job:
    sources: Sequence[str]
    reference: str | None
    assignments: Sequence[Assignment]
    removals: Sequence[str]
    output: Path | None
    in_place: bool
    settings: Settings

    @no_stale_copies()
    def run(self, bars: ProgressBars = lambda label: nullcontext(no_progress)) -> FixResult:
        self._require_sense()
        homes = self._find()
        with ExitStack() as closing:
            models, files = self._plan(homes, closing, bars)
            result = FixResult(
                tuple(models), False, self.reference and display_name(self.reference)
            )
            if not (self.output or self.in_place):
                return result
            files = self._with_other_files(files, self.output) if self.output else files
            with bars("Writing") as progress:
                written = write_files(files, self.in_place, progress)
        checked = tuple(self._checked(models, bars))
        return replace(result, models=checked, applied=True, written=tuple(map(str, written)))

    def _plan(
        self, homes: Mapping[str, Path], closing: ExitStack, bars: ProgressBars
    ) -> tuple[list[FixedModel], list[NewFile]]:
        """Of each model only its open files and new header are kept, so memory stays small."""
        request, is_compared = self._request(closing), False
        models, files = [], []
        for name, home in homes.items():
            model = Model.open(name, rereadable=True)
            for shard in model.shards.values():
                closing.callback(shard.source.close)
            if self.in_place and (scheme(name) or not isinstance(model.source, LocalSource)):
                require_own_file(model.source)
            own = self._narrowed(request, model, name) if len(homes) > 1 else request
            is_compared |= own.reference is not None
            with bars(f"Planning for {model.source.title}") as progress:
                planner = Planner(Draft(model, model), own, self.settings.for_file(name), progress)
                planned = planner.plan()
            new = list(self._new_files(planner.draft, home))
            if self.output:
                planned = replace(planned, output=str(new[-1].target))
            elif self.in_place:
                planned = replace(planned, output=name, notes=(*planned.notes, *link_notes(new)))
            models.append(planned)
            files += new
        if request.reference and not is_compared:
            cause = f"--from: no file is of the same kind as {request.reference.name}"
            raise UsageError(cause, remedy="Name the file itself, or leave out --from.")
        return models, files

    def _require_sense(self) -> None:
        chosen_rules(self.settings)
        if self.output and self.in_place:
            raise UsageError("-o and --in-place contradict each other", remedy="Choose one.")
        targets = [each.target for each in self.assignments]
        for each in self.assignments:
            if targets.count(each.target) > 1 or each.key in self.removals:
                raise UsageError(f"{each.key} is given twice", remedy="Set or remove it once.")
        if (folder := self.output) is None:
            return
        if not folder.is_dir() and (
            folder.exists() or folder.name == STDIN or has_gguf_suffix(folder.name)
        ):
            cause, remedy = "-o takes a folder", "Each fixed file keeps its own name in it."
        elif in_store(folder / "file"):
            cause, remedy = "it is in the Hugging Face cache or Ollama's store", "Name another."
        else:
            return
        raise UsageError(cause, source=str(folder), remedy=remedy)

    def _find(self) -> dict[str, Path]:
        """Return each model's name, with its folder relative to the source that it was found in."""
        homes: dict[str, Path] = {}
        for source in self.sources:
            if not (found := [n for n in find_models(source) if not self._is_output(source, n)]):
                remedy = "Check the name, and that the step that makes the models has run."
                raise MissingSourceError("it holds no GGUF file", source=source, remedy=remedy)
            for name in found:
                homes.setdefault(name, _home(source, name))
        names = [n for n in distinct_models(homes) if not matches(n, self.settings.exclude)]
        if not names:
            raise UsageError("every model is excluded", remedy="Narrow that setting.")
        return {name: homes[name] for name in names}

    def _is_output(self, source: str, name: _Name) -> bool:
        """Whether a file lies in an output folder within the source, as after `fix . -o fixed`."""
        if self.output is None or not is_local_folder(source):
            return False
        between = Path(name).parents[: len(Path(name).relative_to(source).parts) - 1]
        return identity(self.output) in map(identity, between)

    def _request(self, closing: ExitStack) -> Request:
        """`--set` and `--remove` by themselves change only the keys that they name."""
        edits = tuple(self.assignments), tuple(self.removals)
        if self.reference is None:
            return Request(*edits, findings=not any(edits))
        from ggufscope.fixes.reference import Reference  # it loads all of `diff`

        return Request(*edits, Reference(self.reference, closing))

    def _narrowed(self, request: Request, model: Model, name: str) -> Request:
        """In a folder, a projector or an imatrix does not get the model's keys, nor it theirs."""
        reference = request.reference
        request = replace(
            request, reference=reference if reference and reference.suits(model) else None
        )
        if name in self.sources:
            return request
        own = (
            each
            for each in request.assignments
            if each.key.startswith(_COMPANION_KEYS) == model.kind.is_companion
        )
        return replace(request, assignments=tuple(own))

    def _new_files(self, draft: Draft, home: Path) -> Iterator[NewFile]:
        """The first shard comes last, so that a set is not done until all of it is."""
        for number, shard in reversed(draft.original.shards.items()):
            edited, original = draft.model.shards[number].source, shard.source
            parts: tuple[bytes, int] = (b"", 0)
            if isinstance(edited, EditedSource):
                parts = edited.head, edited.data_offset
                if edited.head == original.read_up_to(0, edited.data_offset):
                    parts = (b"", 0)
            if self.output:
                yield NewFile(
                    self.output / home / _filename(draft.original, shard), original, *parts
                )
            elif self.in_place and parts[0]:
                yield NewFile(require_own_file(original), original, *parts)

    def _with_other_files(self, files: list[NewFile], folder: Path) -> list[NewFile]:
        """Add what else a source folder holds, such as its README, and refuse a clash of names."""
        by_target: dict[Path, NewFile] = {}
        for file in files:
            if (other := by_target.setdefault(file.target, file)) is not file:
                cause = f"both {other.original.name} and {file.original.name} would be written here"
                raise UsageError(cause, source=str(file.target), remedy="Fix one at a time.")
            if file.original.path and identity(file.original.path) == identity(file.target):
                cause = "-o names the folder that it is in"
                remedy = "Name another, or use --in-place."
                raise UsageError(cause, source=file.original.name, remedy=remedy)
        by_identity = {identity(f.original.path): f for f in files if f.original.path}
        for source in filter(is_local_folder, self.sources):
            for path in (*walk(Path(source)), Path(source, ".gitattributes")):
                if path.is_file() and not self._is_output(source, path):
                    target = folder / path.relative_to(source)
                    # A second name for a model gets the fixed model too.
                    file = by_identity.get(identity(path)) or NewFile(target, LocalSource(path))
                    by_target.setdefault(target, file._replace(target=target))
        return list(by_target.values())

    def _checked(self, models: Sequence[FixedModel], bars: ProgressBars) -> Iterator[FixedModel]:
        names = [model.output for model in models if model.output]
        run = run_check(names, replace(self.settings, exclude=()), lambda: bars("Checking"))
        by_source = {result.source: result for result in run.results}
        for model in models:
            yield replace(model, check=by_source[model.output or ""])


def _home(source: str, name: str) -> Path:
    if is_local_folder(source):
        return Path(name).parent.relative_to(source)
    prefix = source.rstrip("/") + "/"
    folders = name.removeprefix(prefix).split("/")[:-1] if name.startswith(prefix) else []
    return Path(*map(_safe, folders))


def _filename(model: Model, shard: Shard) -> str:
    """A file keeps its name. One from a pipe or from Ollama's store gets a name to keep."""
    source = shard.source
    if model.source.title == model.source.filename or has_gguf_suffix(source.filename):
        if source.name == STDIN or not source.filename:
            return "model.gguf"
        return source.filename if source.path else _safe(source.filename)
    stem = _safe(re.sub(r"^\w+://", "", model.source.title))
    return (
        shard_name(stem, shard.number, model.shard_count)
        if model.shard_count > 1
        else f"{stem}.gguf"
    )


def _safe(name: str) -> str:
    """Keep a name that a server chose from leading outside the folder."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "-", name)
