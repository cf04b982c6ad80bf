"""Checks one encoder of a projector file against the record of its type."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from gguf import GGUFValueType

from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.formula import Scalar
from ggufscope.architectures.keys import Form
from ggufscope.architectures.mtmd.parts import KERNEL, Tolerant
from ggufscope.architectures.spec import Spec, Use
from ggufscope.checks.loader.key_types import projector_keys
from ggufscope.checks.loader.wording import full_names, keys_in, settings_text
from ggufscope.checks.rule import Hit, Outcome, Severity, Skipped
from ggufscope.formats.ggml_types import NOT_FOR_WEIGHTS
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import ExpectedTensor, Layout, blocks_present, lay_out, padded
from ggufscope.model.model import Model
from ggufscope.model.names import folded
from ggufscope.text import dims_text, plural

_RUNS_WRONG = "llama.cpp runs it, with a wrong result. Convert it again."
_NO_BREAK = (
    "It is a row of the language model's embed_tokens. Some converters skip that tensor if its "
    "name has language_model in it: rename it to model.embed_tokens.weight, and convert again."
)


def encoder_faults(model: Model, spec: Spec) -> Iterator[Outcome]:
    """Check the keys, then the tensors. A fault in one step hides those that it would cause."""
    hparams = _hyperparameters(model, spec, {})
    yield from _key_faults(hparams, spec)
    unmet = list(_unmet_constraints(hparams, spec))
    fatal = [hit for hit in unmet if hit.severity is None]
    yield from fatal[:1] or unmet
    if fatal or model.partial:
        yield Skipped("some shards are missing" if model.partial else "the tensors: a key is wrong")
        return
    absent: set[int] = set()
    for stack in spec.stacks[:1]:
        declared = hparams.integer(stack.count) or 0
        present = {layer for layer in blocks_present(model, stack.prefix) if layer < declared}
        if len(present) < declared:
            key = stack.count.name
            message = f"{key} declares {plural(declared, 'block')}, but the file has {len(present)}"
            yield Hit(message, keys=(key,))
            hparams = _hyperparameters(model, spec, {key: len(present)})
            absent = set(range(len(present))) - present
    layout = lay_out(hparams)
    missing = _names([one for one in layout.missing if not (one.stack and one.layer in absent)])
    if missing:
        hint = _NO_BREAK if missing == ("v.token_embd.img_break",) else ""
        yield Hit(f"missing: {folded(missing, 10)}", hint, tensors=missing, about="missing")
    usual = _names([one for one in layout.optional_absent if one.entry.expected and not absent])
    if usual:
        yield Hit(f"missing: {folded(usual, 10)}", _RUNS_WRONG, "warning", usual, about="usual")
    yield from _shape_faults(layout, hparams)
    yield from _type_faults(layout, hparams)


def _hyperparameters(model: Model, spec: Spec, assumed: Mapping[str, Scalar]) -> Hyperparameters:
    hparams = Hyperparameters(model, assumed)
    hparams.spec = spec
    return hparams


def _names(tensors: list[ExpectedTensor]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.name for one in tensors))


def _key_faults(hparams: Hyperparameters, spec: Spec) -> Iterator[Hit]:
    """`missing-key` and `key-type` report the keys that every type of projector has."""
    common = {typed.key for typed in projector_keys(hparams.model)}
    for key in spec.keys_by_name.values():
        if not key.prefixed and key.name not in common and (found := hparams[key]).fault:
            field = hparams.model.fields.get(key.name)
            # Any numbers are taken for an array of i32.
            misread = key.form is Form.LIST and field and field.types[-1] != GGUFValueType.STRING
            yield Hit(found.problem, severity="warning" if misread else None, keys=(key.name,))


def _unmet_constraints(hparams: Hyperparameters, spec: Spec) -> Iterator[Hit]:
    for constraint in spec.constraints:
        if hparams.evaluate(constraint.met) is False:
            keys = keys_in(constraint.holds)
            message = ": ".join(filter(None, (settings_text(hparams, keys), constraint.demand)))
            severity: Severity | None = "warning" if constraint.advisory else None
            about = "value" if keys else constraint.demand
            yield Hit(message, severity=severity, keys=full_names(hparams, keys), about=about)


def _shape_faults(layout: Layout, hparams: Hyperparameters) -> Iterator[Hit]:
    by_outcome: dict[bool, list[ExpectedTensor]] = defaultdict(list)
    for one in layout.misshapen:
        if (runs := _runs(one, hparams)) is not None:
            by_outcome[runs].append(one)
    if not (wrong := by_outcome[False] or by_outcome[True]):
        return
    first, names = wrong[0], _names(wrong)
    assert first.found
    right = _right_dims(first, hparams)
    message = f"{first.name} is {dims_text(first.found.dims)}, not {dims_text(right)}"
    found = padded(first.found.dims, len(right))
    sizes = (size for size, a, b in zip(first.entry.dims, found, right, strict=False) if a != b)
    if keys := settings_text(hparams, keys_in(*sizes)):
        message += f", as {keys}"
    if names[1:]:
        message += f"; also wrong: {folded(names[1:], 10)}"
    if by_outcome[False]:
        yield Hit(message, tensors=names, about="shape")
    else:
        yield Hit(message, _RUNS_WRONG, "warning", names, about="shape")


def _right_dims(one: ExpectedTensor, hparams: Hyperparameters) -> tuple[int, ...]:
    """A size that is free, or that comes from a missing tensor, is right as it is."""
    assert one.found
    dims = one.dims(hparams)
    found = padded(one.found.dims, len(dims))
    return tuple(size or own for size, own in zip(dims, found, strict=False))


def _runs(one: ExpectedTensor, hparams: Hyperparameters) -> bool | None:
    """Whether llama.cpp computes with the tensor in spite of its shape. None if that is right."""
    assert one.found
    right = _right_dims(one, hparams)
    if (found := padded(one.found.dims, len(right))) == right:
        return None
    return len(found) == len(right) and all(
        own == size or (isinstance(axis, Tolerant) and axis.runs(own, size))
        for axis, own, size in zip(one.entry.dims, found, right, strict=True)
    )


def _type_faults(layout: Layout, hparams: Hyperparameters) -> Iterator[Hit]:
    wrong: dict[tuple[str, str, bool], list[ExpectedTensor]] = defaultdict(list)
    for one in layout.fitting + layout.misshapen:
        assert one.found
        needed = _needed_type(one.entry.use, one.found.type)
        if needed and not one.found.size_estimated:
            aborts = bool(one.evaluate(one.entry.computed, hparams))
            wrong[one.found.type, needed, aborts].append(one)
    for (stored, needed, aborts), tensors in wrong.items():
        names = _names(tensors)
        message = f"stored as {stored} where llama.cpp needs {needed}: {folded(names, 10)}"
        yield Hit(message, severity=None if aborts else "warning", tensors=names, about="type")
    kernels = (one for one in layout.fitting + layout.misshapen if one.entry.use is KERNEL)
    if names := _names([one for one in kernels if _is_bf16_kernel(one)]):
        message = f"llama.cpp {OLDER_BUILD} has no convolution in BF16: {folded(names, 10)}"
        yield Hit(message, "Convert it again with --outtype f16.", "warning", names, about="bf16")


def _is_bf16_kernel(one: ExpectedTensor) -> bool:
    return bool(one.found and one.found.type == "BF16" and len(one.entry.dims) > 2)


def _needed_type(use: Use, stored: str) -> str | None:
    """Return the types that a tensor must have, if it has another."""
    if use is Use.VALUES:
        return None if stored == "F32" else "F32"
    if use is KERNEL:
        return None if stored in ("F32", "F16", "BF16") else "F32 or F16"
    return "a type for weights" if stored in NOT_FOR_WEIGHTS else None
