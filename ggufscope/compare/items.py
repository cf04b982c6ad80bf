"""A diff as plain records: the library's result, and the rows of a spreadsheet."""

from collections.abc import Iterator

from ggufscope.compare.diff import Diff, tensor_verdict
from ggufscope.compare.results import DiffItem, DiffResult
from ggufscope.compare.tensors.pairs import TensorDiff
from ggufscope.text import dims_text

_KEY_CHANGES = {
    "only-a": "only in A",
    "only-b": "only in B",
    "changed": "another value",
    "retyped": "the same value in another type",
}


def result_of(found: Diff) -> DiffResult:
    return DiffResult(
        found.a.source.name,
        found.b_name,
        found.verdict,
        found.values_compared,
        found.relative_error,
        found.worst_tensor,
        tuple(items_of(found)),
        tuple(found.notes),
    )


def items_of(found: Diff) -> Iterator[DiffItem]:
    """Everything that the verdict rests on. Of two GGUFs' keys, only those that differ."""
    for key in found.keys:
        yield DiffItem("key", key.key, "differs", _KEY_CHANGES[key.status])
    for setting in found.settings:
        sides = f"{setting.value} in the GGUF, {setting.expected} from {setting.config_key}"
        message = "; ".join(filter(None, (sides, setting.note, found.doubted.get(setting.key))))
        yield DiffItem("setting", setting.key, found.setting_verdict(setting), message)
    yield from (DiffItem("setting", a.name, a.verdict, a.message) for a in found.aspects)
    yield from (DiffItem("tokenizer", a.name, a.verdict, a.message) for a in found.tokenizer)
    for name, tensor in found.tensors.items():
        error = tensor.difference.relative_error if tensor.difference else None
        yield DiffItem("tensor", name, tensor_verdict(tensor), _tensor_message(tensor), error)
    yield from (DiffItem("problem", "problem", "not-verified", text) for text in found.problems)


def _tensor_message(found: TensorDiff) -> str:
    a, b = (f"{s.type} {dims_text(s.dims)}" if s else "absent" for s in (found.a, found.b))
    cause = found.diagnosis.text if found.diagnosis else ""
    return "; ".join(filter(None, (f"{a} in A, {b} in B", found.reason, cause)))
