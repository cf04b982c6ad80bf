"""A diff from two names. The command and the library both start here."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.diff import Diff
from ggufscope.compare.diff import diff as diff_models
from ggufscope.compare.items import result_of
from ggufscope.compare.results import DiffResult
from ggufscope.compare.upstream import upstream_of
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sizes import parse_share
from ggufscope.sources.names import STDIN


def diff_sources(
    a: str,
    b: str | None,
    *,
    upstream: bool = False,
    values: bool | None = None,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    render: bool = False,
    progress: Progress = no_progress,
) -> Diff:
    """With `upstream` in place of `b`, the reference is the Hub repo that A names."""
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
        found = diff_models(
            model,
            open_either(b, closing),
            values=values,
            tolerance=tolerance,
            ignore=ignore,
            match=match,
            render=render,
            progress=progress,
        )
    return replace(found, upstream=followed)


def diff(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str] | None = None,
    *,
    upstream: bool = False,
    values: bool | None = None,
    tolerance: float | str | None = None,
    ignore: Iterable[str] = (),
    match: str | None = None,
    render: bool = False,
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
    )
    return result_of(found)


def _fraction(tolerance: float | str) -> float:
    value, warning = parse_share(str(tolerance), "tolerance")
    if warning:
        warnings.warn(warning, stacklevel=3)
    return value
