"""The `diff` report as JSON and as CSV."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from ggufscope.compare.metadata.items import DiffItem, SettingValues
from ggufscope.compare.metadata.keys import KeyDiff
from ggufscope.compare.release import DiffResults
from ggufscope.compare.results import DiffResult, tensor_reason, tensor_verdict
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.formats.header import Field
from ggufscope.render.csv import Field as CsvField

_ORDER = ("differs", "not-verified", "matches")
_TENSOR_COLUMNS = ("status", "relative_error", "tolerance", "cosine", "max_error", "test", "cause")


def diff_json(result: DiffResult) -> dict[str, Any]:
    if isinstance(result, DiffResults):
        return _release_json(result)
    return {
        "ok": result.ok,
        "verdict": result.verdict,
        "summary": result.summary,
        "quant": result.quant,
        "a": result.a,
        "b": result.b,
        "against": result.against,
        "values_compared": result.values_compared,
        "upstream": result.upstream,
        "relative_error": result.relative_error,
        "worst_tensor": result.worst_tensor,
        "keys": {found.key: _key(found) for found in result.keys},
        "config": [_setting(item, item.values) for item in result.settings if item.values],
        "aspects": [_item(item) for item in result.settings if not item.values],
        "tokenizer": [_item(item) for item in result.tokenizer],
        "tokens_compared": result.tokens_compared,
        "ignored_keys": result.ignored,
        "tensors": {name: _tensor(found) for name, found in result.tensors.items()},
        "by_type": result.by_type(),
        "by_role": result.by_role(),
        "dropped": result.dropped,
        "problems": result.problems,
        "notes": result.notes,
        "run": result.run,
        "settled": result.settled,
        "limits": result.limits,
        "fix_command": result.fix_command,
    }


def _release_json(result: DiffResults) -> dict[str, Any]:
    return {
        "ok": result.ok,
        "verdict": result.verdict,
        "summary": result.summary,
        "a": result.a,
        "b": result.b,
        "differences": [
            {"kind": item.kind, **_item(item), "models": models}
            for item, models in result.differences
        ],
        "fix_command": result.fix_command,
        "passed_over": result.passed_over,
        "errors": result.errors,
        "models": [diff_json(one) for one in result.models],
    }


def diff_sheet(result: DiffResult) -> tuple[Sequence[str], Iterable[Sequence[CsvField]]]:
    """A row for each thing that was compared, failures first.

    The columns from `status` on are for tensors. A release's rows begin with their model.
    """
    columns = ("kind", "name", "verdict", "message", *_TENSOR_COLUMNS)
    if isinstance(result, DiffResults):
        blank = [None] * len(_TENSOR_COLUMNS)
        rows = [[one.a, *row] for one in result.models for row in diff_sheet(one)[1]]
        for name, why in result.errors.items():
            rows.append([name, "problem", "problem", "not-verified", why, *blank])
        return ("model", *columns), sorted(rows, key=lambda row: _ORDER.index(str(row[3])))

    def row(item: DiffItem) -> list[CsvField]:
        tensor = _tensor(result.tensors[item.name]) if item.kind == "tensor" else {}
        return [item.kind, item.name, item.verdict, item.message, *map(tensor.get, _TENSOR_COLUMNS)]

    return columns, map(row, sorted(result.items, key=lambda item: _ORDER.index(item.verdict)))


def _item(item: DiffItem) -> dict[str, Any]:
    shown = {name: getattr(item, name) for name in ("name", "verdict", "message", "text_diff")}
    return {**shown, "edits": [edit.as_json() for edit in item.edits]}


def _setting(item: DiffItem, values: SettingValues) -> dict[str, Any]:
    shown = {"key": item.name, "ok": item.ok, "verdict": item.verdict, **asdict(values)}
    return {**shown, "edits": [edit.as_json() for edit in item.edits]}


def _key(found: KeyDiff) -> dict[str, Any]:
    return {
        "status": found.status,
        "a": _field(found.a),
        "b": _field(found.b),
        "changed_items": found.changed_items,
        "items": found.items,
        "text_diff": found.text_diff,
    }


def _field(field: Field | None) -> dict[str, Any] | None:
    if field is None:
        return None
    return {"type": field.type_text, "value": field.value if field.items is None else None}


def _tensor(found: TensorDiff) -> dict[str, Any]:
    measured, diagnosis, verdict = found.difference, found.diagnosis, tensor_verdict(found)
    return {
        "ok": verdict == "matches",
        "verdict": verdict,
        "status": found.status,
        "relative_error": measured and measured.relative_error,
        "cosine": measured and measured.cosine,
        "max_error": measured and measured.max_error,
        "tolerance": found.tolerance,
        "test": found.test,
        "fallback": found.fallback or None,
        "proof": found.proof,
        "diagnosis": diagnosis and diagnosis.text,
        "cause": diagnosis and diagnosis.cause,
        "reason": tensor_reason(found) or None,
        "a": _layout(found.a),
        "b": _layout(found.b),
        "sources": found.b.sources if found.b else (),
        "transforms": found.b.steps if found.b else (),
    }


def _layout(ref: TensorRef | None) -> dict[str, Any] | None:
    return {"type": ref.type, "dims": ref.dims} if ref else None
