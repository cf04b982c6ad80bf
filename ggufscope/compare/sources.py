"""Opens the two sides of a diff by name. The command and the library both start here."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gguf import Keys

from ggufscope.compare.checkpoint.files import Checkpoint, open_either
from ggufscope.compare.diff import diff as diff_models
from ggufscope.compare.release import DiffResults, why_passed_over
from ggufscope.compare.results import DiffResult, Upstream
from ggufscope.compare.run.result import RunOptions
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.errors import GGUFScopeError, UsageError
from ggufscope.model.discovery import find_models
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sizes import parse_share
from ggufscope.sources.base import Source, no_stale_copies
from ggufscope.sources.names import HUB, HUB_LINK, STDIN, display_name, may_be_on_hub
from ggufscope.sources.resolve import is_local_folder
from ggufscope.text import listing, shorten

_BARE_KEY = "general.source.huggingface.repository"
_SOURCE_KEYS = (_BARE_KEY, Keys.General.SOURCE_REPO_URL, Keys.General.SOURCE_URL)
_BASE_KEY = re.compile(r"general\.base_model\.\d+\.(repo_)?url")
_REPO = re.compile(r"(?a)(?!(?:datasets|spaces|papers|collections)/)(\w[\w.-]*/\w[\w.-]*)/?")
_REMEDY = "Give the checkpoint as B, such as hf://owner/repo."


def upstream_of(model: Model) -> Upstream:
    """Return the Hub repo of its source, or else of its one base model.

    No other address in a file is ever followed.
    """
    bases = [key for key in model.fields if _BASE_KEY.fullmatch(key)]
    for key in _SOURCE_KEYS:
        if repo := _hub_repo(model, key):
            return Upstream(repo, key, False)
    repos = {repo: key for key in bases if (repo := _hub_repo(model, key))}
    several = (model.integer(Keys.General.BASE_MODEL_COUNT) or 0) > 1 or len(repos) > 1
    if repos and not several:
        return Upstream(*repos.popitem(), True)
    named = [
        f'{k} is "{shorten(text)}"' for k in (*_SOURCE_KEYS, *bases) if (text := model.string(k))
    ]
    if repos:
        message = f"it names several base models ({listing([*repos])})"
    elif named:
        message = f"--upstream follows only a model's repo on Hugging Face, and {listing(named, 2)}"
    else:
        message = "it names no source or base model on Hugging Face"
    raise UsageError(message, source=model.source.name, remedy=_REMEDY)


def _hub_repo(model: Model, key: str) -> str | None:
    text = (model.string(key) or "").strip()
    link = HUB_LINK.match(text)
    if not link and key != _BARE_KEY:
        return None
    repo = _REPO.fullmatch(text[link.end() :] if link else text)
    return HUB + repo[1] if repo else None


@no_stale_copies()
def diff_sources(
    a: str,
    b: str | None,
    *,
    upstream: bool = False,
    all_models: bool = False,
    values: bool | None = None,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    rename: Sequence[str] = (),
    render: bool | None = None,
    run: bool = False,
    options: RunOptions | None = None,
    progress: Progress = no_progress,
) -> DiffResult:
    """Open A and B, and compare them. With `upstream`, B is the Hub repo that A names.

    A folder as A gives DiffResults, and so does a Hub repo with `all_models`.
    A recording as B, or one to save, implies `run`.
    """
    options = options or RunOptions()
    if b is None and not upstream:
        remedy = "Name a GGUF or a checkpoint as B, or add --upstream."
        raise UsageError("there is nothing to compare A with", remedy=remedy)
    if b is not None and upstream:
        raise UsageError("--upstream takes the place of B", remedy="Give only one of the two.")
    if a == b == STDIN:
        raise UsageError("standard input can be only one of the two", remedy="Name a file.")
    compare = partial(
        diff_models,
        values=values,
        tolerance=tolerance,
        ignore=ignore,
        match=match,
        rename=rename,
        render=render,
    )
    with ExitStack() as closing:
        reference = _Reference(b, compare, run, options, closing)
        if (all_models or is_local_folder(a)) and (names := list(find_models(a))):
            return _diff_release(a, names, reference, progress)
        model = _open_model(a, closing)
        found = reference.compare(model, *reference.open_for(model), closing, progress)
    if _names_a_repo(a, model):
        note = "Only the repo's default model was compared; --all compares each."
        found = replace(found, notes=(note, *found.notes))
    return found


def _open_model(name: str, closing: ExitStack) -> Model:
    model = open_either(name, closing)
    if not isinstance(model, Model):
        remedy = "Put the GGUF first and the checkpoint second."
        raise UsageError("this is a checkpoint", source=model.name, remedy=remedy)
    return model


def _names_a_repo(name: str, model: Model) -> bool:
    if not may_be_on_hub(name):
        return False
    from ggufscope.sources.hub_names import parse_hub_name

    place = parse_hub_name(name)
    return bool(place and not place.quant and not place.path.endswith(model.source.filename))


@dataclass
class _Reference:
    """B, opened once for all the models that are compared with it."""

    name: str | None
    """None to follow each model's upstream."""
    diff: Callable[..., DiffResult]
    run: bool
    options: RunOptions
    closing: ExitStack
    _opened: dict[tuple[str, bool], Model | Checkpoint] = field(default_factory=dict)
    _parsed: dict[str, dict[str, object]] = field(default_factory=dict)

    def open_for(self, model: Model) -> tuple[Model | Checkpoint, Upstream | None]:
        followed = None if self.name is not None else upstream_of(model)
        name, adapter = followed.repo if followed else str(self.name), model.kind is Kind.ADAPTER
        if (name, adapter) not in self._opened:
            other = open_either(name, self.closing, partial(_read_pickles, self.options), adapter)
            self._opened[name, adapter] = other
            if isinstance(other, Model) or not other.filenames:  # only a folder can hold both
                self._opened[name, not adapter] = other
        return self._opened[name, adapter], followed

    def compare(
        self,
        model: Model,
        other: Model | Checkpoint,
        followed: Upstream | None,
        closing: ExitStack,
        progress: Progress,
        runnable: bool = True,
    ) -> DiffResult:
        recorded = _recording_source(other)
        pending = None
        if not (self.run or recorded or self.options.save_run):
            self.options.require_unused()
        elif runnable:
            # Only a run loads the code for one.
            from ggufscope.compare.run.comparison import Run
            from ggufscope.compare.run.recording import read_recording

            reference = read_recording(recorded) if recorded else other
            pending = Run(model, reference, self.options, closing, progress)
        if recorded:
            inputs = (*(shard.source.path for shard in model.shards.values()), recorded.path)
            names = model.source.name, recorded.name, model.source.title
            found = DiffResult(*names, "recording", {}, inputs=inputs)
        else:
            parsed = self._parsed.setdefault(followed.repo if followed else "", {})
            found = self.diff(model, other, parsed=parsed, progress=progress)
        if pending:
            found = found.with_run(pending.compare())
        return replace(found, upstream=followed)


def _diff_release(
    folder: str, names: Sequence[str], reference: _Reference, progress: Progress
) -> DiffResults:
    """Compare each model. One that cannot be compared stops no other, unless none can be."""
    if reference.options.save_run and names[1:]:
        raise UsageError("--save-run is for one model", source=folder, remedy="Name one as A.")
    models: list[DiffResult] = []
    passed_over: dict[str, str] = {}
    errors: dict[str, GGUFScopeError] = {}
    for position, name in enumerate(names):
        with ExitStack() as closing:
            try:
                model = _open_model(name, closing)
                if reference.name is None and model.kind.is_companion:
                    passed_over[name] = str(why_passed_over(model, None))
                    continue
                if reference.name is None:
                    upstream_of(model)
            except GGUFScopeError as error:
                errors[name] = error
                continue
            other, followed = reference.open_for(model)  # without B there is nothing to report
            if reason := why_passed_over(model, other):
                passed_over[name] = reason
                continue
            part = partial(_part_of, progress, position, len(names))
            try:
                runnable = not model.kind.is_companion
                models.append(reference.compare(model, other, followed, closing, part, runnable))
            except GGUFScopeError as error:
                errors[name] = error
    if errors and not models:
        raise next(iter(errors.values()))
    if not models:
        kinds = listing([*dict.fromkeys(passed_over.values())])
        message = f"it holds nothing that B could be the source of, only {kinds}"
        raise UsageError(message, source=folder, remedy="Name one file to compare it all the same.")
    reasons = {name: str(e) if e.source else f"{name}: {e}" for name, e in errors.items()}
    return DiffResults.of(display_name(folder), models, passed_over, reasons)


def _part_of(progress: Progress, position: int, count: int, done: int, total: int) -> None:
    progress(position * total + done, count * total)


def _recording_source(other: Model | Checkpoint) -> Source | None:
    if isinstance(other, Model) or other.filenames or "input_ids" not in other.tensors:
        return None
    return other.tensors["input_ids"][0]


def _read_pickles(options: RunOptions, files: Sequence[Path], name: str, stack: ExitStack) -> Path:
    from ggufscope.compare.run.python import Python

    return Python.at(options.python).read_pickles(files, name, stack)


def diff(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str] | None = None,
    *,
    upstream: bool = False,
    all_models: bool = False,
    values: bool | None = None,
    tolerance: float | str | None = None,
    ignore: Iterable[str] = (),
    match: str | None = None,
    rename: Iterable[str] = (),
    render: bool | None = None,
    run: bool = False,
    llama_cpp: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    text: str | os.PathLike[str] | None = None,
    save_run: str | os.PathLike[str] | None = None,
    trust_remote_code: bool = False,
) -> DiffResult:
    """Compare a GGUF with another or with its checkpoint, as `ggufscope diff` does.

    The result is true only if the two match. Raises GGUFScopeError if either cannot be opened.
    A folder as A, or a Hub repo with `all_models`, gives DiffResults, with a result for each model.
    """
    found = diff_sources(
        os.fspath(a),
        None if b is None else os.fspath(b),
        upstream=upstream,
        all_models=all_models,
        values=values,
        tolerance=None if tolerance is None else _fraction(tolerance),
        ignore=[ignore] if isinstance(ignore, str) else list(ignore),
        match=match,
        rename=[rename] if isinstance(rename, str) else list(rename),
        render=render,
        run=run,
        options=RunOptions(llama_cpp, python, text, save_run, trust_remote_code),
    )
    return _detached(found)


def _detached(found: DiffResult) -> DiffResult:
    """Drop the readers of the closed files, so that a result can be pickled and compared."""
    if isinstance(found, DiffResults):
        return replace(found, models=tuple(map(_detached, found.models)))
    return replace(found, tensors={name: _unread(each) for name, each in found.tensors.items()})


def _unread(found: TensorDiff) -> TensorDiff:
    a, b = (replace(ref, values=None) if ref else None for ref in (found.a, found.b))
    return replace(found, a=a, b=b)


def _fraction(tolerance: float | str) -> float:
    value, warning = parse_share(str(tolerance), "tolerance")
    if warning:
        warnings.warn(warning, stacklevel=3)
    return value
