"""Opens the two sides of a diff by name. The command and the library both start here."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from gguf import Keys

from ggufscope.compare.checkpoint.files import Checkpoint, open_either
from ggufscope.compare.diff import diff as diff_models
from ggufscope.compare.results import DiffResult, Upstream
from ggufscope.compare.run.result import RunOptions
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.errors import UsageError
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sizes import parse_share
from ggufscope.sources.base import Source, no_stale_copies
from ggufscope.sources.names import HUB, HUB_LINK, STDIN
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
    values: bool | None = None,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    render: bool | None = None,
    run: bool = False,
    options: RunOptions | None = None,
    progress: Progress = no_progress,
) -> DiffResult:
    """Open A and B, and compare them. With `upstream`, B is the Hub repo that A names.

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
    with ExitStack() as closing:
        model = open_either(a, closing)
        if not isinstance(model, Model):
            remedy = "Put the GGUF first and the checkpoint second."
            raise UsageError("this is a checkpoint", source=model.name, remedy=remedy)
        followed = None
        if b is None:
            followed = upstream_of(model)
            b = followed.repo
        reader = partial(_read_pickles, options)
        other = open_either(b, closing, reader, adapter=model.kind is Kind.ADAPTER)
        recorded = _recording_source(other)
        pending = None
        if run or recorded or options.save_run:
            # Only a run loads the code for one.
            from ggufscope.compare.run.comparison import Run
            from ggufscope.compare.run.recording import read_recording

            reference = read_recording(recorded) if recorded else other
            pending = Run(model, reference, options, closing, progress)
        else:
            options.require_unused()
        if recorded:
            inputs = (*(shard.source.path for shard in model.shards.values()), recorded.path)
            names = model.source.name, recorded.name, model.source.title
            found = DiffResult(*names, "recording", {}, inputs=inputs)
        else:
            found = diff_models(
                model,
                other,
                values=values,
                tolerance=tolerance,
                ignore=ignore,
                match=match,
                render=render,
                progress=progress,
            )
        if pending:
            found = found.with_run(pending.compare())
    return replace(found, upstream=followed)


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
    values: bool | None = None,
    tolerance: float | str | None = None,
    ignore: Iterable[str] = (),
    match: str | None = None,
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
    """

    found = diff_sources(
        os.fspath(a),
        None if b is None else os.fspath(b),
        upstream=upstream,
        values=values,
        tolerance=None if tolerance is None else _fraction(tolerance),
        ignore=[ignore] if isinstance(ignore, str) else list(ignore),
        match=match,
        render=render,
        run=run,
        options=RunOptions(llama_cpp, python, text, save_run, trust_remote_code),
    )
    return replace(found, tensors={name: _detached(each) for name, each in found.tensors.items()})


def _detached(found: TensorDiff) -> TensorDiff:
    """Drop the readers of the closed files, so that a result can be pickled and compared."""
    a, b = (replace(ref, values=None) if ref else None for ref in (found.a, found.b))
    return replace(found, a=a, b=b)


def _fraction(tolerance: float | str) -> float:
    value, warning = parse_share(str(tolerance), "tolerance")
    if warning:
        warnings.warn(warning, stacklevel=3)
    return value
