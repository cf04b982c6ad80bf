"""Compares an open GGUF with another, or with its checkpoint."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ggufscope.compare.checkpoint.by_name import NameComparison, renamed
from ggufscope.compare.checkpoint.conversion import ConversionComparison
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.metadata.keys import BY_TOKEN, compare_keys
from ggufscope.compare.results import DiffResult, QuantVerdict
from ggufscope.compare.tensors.distance import Difference
from ggufscope.compare.tensors.pairs import MAX_DIAGNOSES, Options, TensorDiff, compare_tensors
from ggufscope.compare.tensors.refs import Heads, TensorRef, tensor_refs
from ggufscope.compare.tensors.tolerances import Tolerance, is_quantized, tolerance_for
from ggufscope.compare.tokenizer.compare import TokenizerComparison
from ggufscope.compare.tokenizer.templates import compare_template_keys
from ggufscope.describe.grouping import compile_pattern
from ggufscope.errors import UsageError
from ggufscope.model.edits import is_copied
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import token_text
from ggufscope.progress import Progress, no_progress
from ggufscope.text import listing, plural
from ggufscope.values.statistics import measure_all

# With these, part of a file goes unseen, so that it cannot be called the same as another.
_HIDING_PROBLEMS = ("missing-shard", "truncated", "duplicate-key", "duplicate-tensor")


class _GgufSource(Options):
    """Allows the error of both types, since a GGUF that serves as a source has its own."""

    def explained(self, a: TensorRef, b: TensorRef) -> Tolerance:
        return tolerance_for(a.type, b.type)


def diff(
    a: Model,
    b: Model | Checkpoint,
    *,
    values: bool | None = None,
    tolerance: float | None = None,
    ignore: Sequence[str] = (),
    match: str | None = None,
    rename: Sequence[str] = (),
    render: bool | None = None,
    as_source: bool = False,
    parsed: dict[str, object] | None = None,
    progress: Progress = no_progress,
) -> DiffResult:
    """Compare A with the reference B.

    By default values are read, unless both are GGUFs and one is remote. Templates whose texts
    differ are rendered unless `render` is False, and only True lets the same prompts match.
    With `as_source`, a GGUF as B counts as a checkpoint does: error that the types explain passes.
    `parsed` keeps a checkpoint's tokenizer files, for the next call with the same B.
    """
    read = _reads_values(a, b, values, tolerance)
    patterns = [compile_pattern(pattern, "--ignore") for pattern in ignore]
    chosen = compile_pattern(match or "", "--match")
    if isinstance(b, Model):
        options = (_GgufSource if as_source else Options)(read, as_source, tolerance, Heads.of(b))
        found = _against_gguf(a, b, options, chosen, rename, render, progress)
    else:
        b = replace(b, tensors=renamed(b.tensors, rename))
        found = _against_checkpoint(a, b, read, chosen, tolerance, render, parsed, progress)
    if match and not found.tensors:
        raise UsageError(f"no tensor matches {match}", remedy="`ggufscope dump --full` lists them.")

    models = [a, b] if isinstance(b, Model) else [a]
    shards = [shard.source.path for model in models for shard in model.shards.values()]
    found = replace(
        found,
        values_compared=read,
        values_waived=values is False,
        relative_error=_whole_error(found.tensors.values()),
        problems=(*found.problems, *(text for model in models for text in _problems(model))),
        notes=(*found.notes, *_notes(found.tensors, read, match)),
        inputs=(*shards, *found.inputs),
    )
    if isinstance(b, Model):
        whole = not (match or any(model.partial for model in models) or found.problems)
        found = replace(found, quant=_quant_verdict(found.tensors.values(), whole))
    return _ignoring(found, patterns)


def _reads_values(
    a: Model, b: Model | Checkpoint, values: bool | None, tolerance: float | None
) -> bool:
    if tolerance is None:
        remote = isinstance(b, Model) and (a.source.remote or b.source.remote)
        return not remote if values is None else values
    if values is False:
        remedy = "Leave out --tolerance or --no-values."
        raise UsageError("a tolerance is for values, and none are to be read", remedy=remedy)
    if not 0 <= tolerance < float("inf"):
        raise UsageError(f"a tolerance of {tolerance} is out of range", remedy="Give 5% or 0.05.")
    return True


def _against_gguf(
    a: Model,
    b: Model,
    options: Options,
    chosen: re.Pattern[str],
    rename: Sequence[str],
    render: bool | None,
    progress: Progress,
) -> DiffResult:
    theirs = renamed(tensor_refs(b), rename)
    tensors = compare_tensors(tensor_refs(a), theirs, chosen.search, options, progress)
    keys = compare_keys(a.fields, b.fields)
    templates = compare_template_keys(a, b, (found.key for found in keys), render)
    same_prompts = {item.name for item in templates if item.ok}
    ids = (item.index for found in keys if found.key in BY_TOKEN for item in found.items)
    return DiffResult(
        a.source.name,
        b.source.name,
        a.source.title,
        "gguf",
        tensors,
        keys=tuple(found for found in keys if found.key not in same_prompts),
        token_texts={index: token_text(a, index) for index in ids},
        tokenizer=tuple(templates),
        copied_keys=frozenset(k.key for k in keys if is_copied(k.key, b.architecture)),
    )


def _against_checkpoint(
    model: Model,
    checkpoint: Checkpoint,
    values: bool,
    chosen: re.Pattern[str],
    tolerance: float | None,
    render: bool | None,
    parsed: dict[str, object] | None,
    progress: Progress,
) -> DiffResult:
    names = model.source.name, checkpoint.name, model.source.title
    if by_name := NameComparison.of(model, checkpoint):
        return DiffResult(
            *names,
            "checkpoint",
            by_name.tensors(values, chosen, tolerance, progress),
            settings=by_name.settings,
            dropped=by_name.dropped,
            notes=by_name.notes,
            inputs=tuple(source.path for source in checkpoint.sources),
        )
    conversion = ConversionComparison(model, checkpoint, values)
    tensors = conversion.tensors(chosen, tolerance, progress)
    tokenizer = TokenizerComparison(model, checkpoint, render, parsed)
    return DiffResult(
        *names,
        "checkpoint",
        tensors,
        settings=tuple(conversion.settings),
        tokenizer=tuple(tokenizer.items),
        tokens_compared=tokenizer.tokens_compared,
        limits=tuple(tokenizer.limits),
        dropped=conversion.dropped,
        problems=tuple(conversion.problems),
        notes=(*conversion.notes, *tokenizer.notes),
        inputs=tuple(source.path for source in checkpoint.sources),
    )


def _ignoring(found: DiffResult, patterns: Sequence[re.Pattern[str]]) -> DiffResult:
    """Leave out the keys, settings and parts of the tokenizer that `--ignore` names."""
    failed = [key.key for key in found.keys]
    failed += [item.name for item in (*found.settings, *found.tokenizer) if not item.ok]
    ignored = dict.fromkeys(name for name in failed if any(p.search(name) for p in patterns))
    return replace(
        found,
        keys=tuple(key for key in found.keys if key.key not in ignored),
        settings=tuple(item for item in found.settings if item.name not in ignored),
        tokenizer=tuple(item for item in found.tokenizer if item.name not in ignored),
        ignored=tuple(ignored),
    )


def _quant_verdict(tensors: Iterable[TensorDiff], whole: bool) -> QuantVerdict | None:
    """Say whether one GGUF is a quant of the other. `whole` is False if tensors were left out."""
    pairs = list(tensors)
    types = {(t.a.type, t.b.type) for t in pairs if t.a and t.b}
    if not any(a != b and (is_quantized(a) or is_quantized(b)) for a, b in types):
        return None
    found = {_as_quant(tensor, whole) for tensor in pairs}
    if "other-weights" in found:
        return "other-weights"
    return "sound" if whole and found == {"sound"} else "not-verified"


def _as_quant(found: TensorDiff, whole: bool) -> QuantVerdict:
    if not (found.a and found.b):  # it may be in a missing shard
        return "other-weights" if whole else "not-verified"
    if found.status == "reshaped":  # llama-quantize drops axes of length 1
        a, b = ([size for size in ref.shape if size != 1] for ref in (found.a, found.b))
        return "not-verified" if a == b else "other-weights"
    if found.status == "equal":
        return "sound"
    # The user's tolerance says nothing of where a quant came from, and nor does a type's bound.
    if not found.difference or found.status == "unverified" or found.test == "tolerance":
        return "not-verified"
    if found.status == "different":
        # Two quants of one model, in one type, differ by no more than that type explains.
        return "other-weights" if found.diagnosis else "not-verified"
    return "not-verified" if found.fallback else "sound"


def _whole_error(tensors: Iterable[TensorDiff]) -> float | None:
    measured = [(found.difference, found.a) for found in tensors if found.difference]
    if not measured:
        return None
    whole = Difference(
        norm_b=math.hypot(*(part.norm_b for part, _ in measured)),
        distance=math.hypot(*(part.distance for part, _ in measured)),
        non_finite=sum(part.non_finite for part, _ in measured),
    )
    if not whole.distance:
        return whole.relative_error
    # Tensors with the same bytes on both sides were not decoded, and their size counts too.
    equal = [a.values for d, a in measured if a and a.values and not (d.norm_b or d.max_error)]
    norms = ((found.rms or 0) * math.sqrt(found.finite) for found in measure_all(equal))
    return replace(whole, norm_b=math.hypot(whole.norm_b, *norms)).relative_error


def _problems(model: Model) -> Iterator[str]:
    for problem in model.problems:
        if problem.code in _HIDING_PROBLEMS:
            yield f"{model.source.name}: {problem.message}. {problem.remedy}"


def _notes(tensors: Mapping[str, TensorDiff], read: bool, match: str | None) -> Iterator[str]:
    failed = sum(found.status in ("different", "reshaped") for found in tensors.values())
    if read and failed > MAX_DIAGNOSES:
        yield f"Only the worst {MAX_DIAGNOSES:,} tensors were diagnosed."
    if match:
        yield f"Only the tensors that match {match} were compared."
    shared = [n for n, t in tensors.items() if t.difference and t.difference.shared_non_finite]
    if shared:
        count = plural(len(shared), "tensor")
        yield f"Both sides have the same NaN or infinite values in {count}: {listing(shared)}."
