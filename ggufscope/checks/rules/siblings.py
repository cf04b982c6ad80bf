"""Rules that check a quant against the other quants of its model, and against their source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType, quants

from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.release.reference import MOST_KEYS, key_difference
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, Subject, located, rule
from ggufscope.checks.siblings import Category, Example, Sibling, comparable
from ggufscope.describe.ls import true_dims
from ggufscope.describe.quant_groups import IDENTITY_KEYS
from ggufscope.errors import GGUFScopeError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded
from ggufscope.text import dims_text, listing, plural, shorten
from ggufscope.values.data import spans, stored
from ggufscope.values.decode import Numbers

# Converters compute some tensors, such as RoPE factors, and may differ in the last digits.
_ARITHMETIC = 1e-6
_BF16_STEP, _F16_SMALLEST = 2.0**-7, 2.0**-24

_Explain = Callable[[Model, Model, str, Sequence[str]], Iterator[Hit]]


def compare_hashes(sibling: Sibling, category: Category) -> Iterator[Outcome]:
    """Yield what was not compared, and a hit for each way in which the file is an outlier."""
    digest, group = sibling
    if len(group.digests) == 1:
        yield Skipped(group.why_alone) if group.why_alone else NOT_APPLICABLE
        return
    if category in digest.unread:
        yield Skipped(digest.unread[category])
    elif len(group.voters(category)) == 1:
        yield Skipped("this could not be read of any sibling")
    explain = {Category.KEYS: _keys, Category.SHAPES: _shapes, Category.VALUES: _values}[category]
    for example, items in group.differences(digest, category).items():
        yield from _explained(explain, digest.name, example, items)


def compare_matrices(sibling: Sibling) -> Iterator[Outcome]:
    """Yield a hit if the file's sampled matrices are of other weights than its siblings'."""
    digest, group = sibling
    others = [other.samples for other in group.digests if other is not digest and other.samples]
    for example, names in group.other_weights(digest).items():
        yield from _explained(_matrices, digest.name, example, names)
        return
    own = digest.samples
    sharp = (
        own[n].ordered and other[n].ordered for other in others for n in comparable(own, other)
    )
    if own and others and not any(sharp):
        yield Skipped("these types hide a near fine-tune in a sample; --reference reads all")


def _explained(explain: _Explain, name: str, example: Example, items: list[str]) -> Iterator[Hit]:
    try:
        with Model.open(name) as model, Model.open(example.name) as sibling:
            same_name = example.filename == model.source.filename  # Q4_0/m.gguf and F16/m.gguf
            where = shorten(sibling.source.name if same_name else example.filename, 120)
            where += f" and {plural(example.others, 'other sibling')}" if example.others else ""
            for hit in explain(model, sibling, where, items):
                message = hit.message + _other_identity(model, sibling)
                yield located(replace(hit, message=message), model)
    except GGUFScopeError as error:
        message = (
            f"it differs from {example.filename}, and reading both again failed: {error.cause}"
        )
        yield Hit(message, error.remedy, about="unread")


def _other_identity(model: Model, sibling: Model) -> str:
    for key in IDENTITY_KEYS[1:]:
        if (own := model.string(key) or "") != (other := sibling.string(key) or ""):
            return f"; its {key} is {quoted(own)}, not {quoted(other)}"
    return ""


def _matrices(model: Model, sibling: Model, where: str, names: Sequence[str]) -> Iterator[Hit]:
    message = f"made from other weights than {where}, in {len(names):,} of the sampled matrices"
    yield Hit(f"{message}: {folded(names, 5)}", tensors=tuple(names), about="matrices")


def _keys(model: Model, sibling: Model, where: str, keys: Sequence[str]) -> Iterator[Hit]:
    if model.architecture != sibling.architecture:
        keys = ["general.architecture"]
    # A default that both leave out differs only because the key that it follows does.
    keys = [key for key in keys if key in model.fields or key in sibling.fields]
    for key in keys[:MOST_KEYS]:
        how = key_difference(model.fields.get(key), sibling.fields.get(key))
        yield Hit(f"{shorten(key, 80)} {how} in {where}", keys=(key,))
    if rest := tuple(keys[MOST_KEYS:]):
        names = listing([shorten(key, 80) for key in rest])
        yield Hit(f"{plural(len(rest), 'more key')} not as in {where}: {names}", keys=rest)


def _shapes(model: Model, sibling: Model, where: str, names: Sequence[str]) -> Iterator[Hit]:
    own, other = model.tensors_by_name, sibling.tensors_by_name
    if absent := tuple(name for name in names if name not in own):
        message = f"it lacks {plural(len(absent), 'tensor')} of {where}: {folded(absent, 10)}"
        yield Hit(message, tensors=absent, about="absent")
    if extra := tuple(name for name in names if name not in other):
        message = f"it has {plural(len(extra), 'tensor')} not in {where}: {folded(extra, 10)}"
        yield Hit(message, tensors=extra, about="extra")
    if both := tuple(name for name in names if name in own and name in other):
        a, b = (dims_text(tensors[both[0]].dims) for tensors in (own, other))
        message = f"{shorten(both[0], 80)} is {a}, but {b} in {where}"
        message += f"; other shapes too: {folded(both[1:], 10)}" if both[1:] else ""
        yield Hit(message, tensors=both, about="dims")


def _values(model: Model, sibling: Model, where: str, names: Sequence[str]) -> Iterator[Hit]:
    pairs = ((model.tensor(name), sibling.tensor(name)) for name in names)
    changed = {
        a.name: found
        for a, b in pairs
        if true_dims(a) == true_dims(b) and (found := _first_change(model, a, sibling, b))
    }
    if changed:
        name, (index, own, other) = next(iter(changed.items()))
        yield Hit(
            f"other values than in {where}, in {plural(len(changed), 'tensor')} that quantizing "
            f"leaves alone: {folded(changed, 10)}; value {index:,} of {shorten(name, 80)} is "
            f"{own:.7g}, against {other:.7g}",
            tensors=tuple(changed),
        )


def _first_change(
    model: Model, own: Tensor, sibling: Model, other: Tensor
) -> tuple[int, float, float] | None:
    """None if the two are the same but for a checkpoint or a file with 16-bit floats."""
    ours, theirs = stored(model, own), stored(sibling, other)
    for start, stop in spans(ours.size, ours.span):
        a, b = ours.read(start, stop), theirs.read(start, stop)
        with np.errstate(all="ignore"):
            same = np.isclose(a, b, _ARITHMETIC, 0, equal_nan=True)
            if {own.type, other.type} == {"F16", "BF16"}:
                same = np.isclose(a, b, _BF16_STEP, _F16_SMALLEST, equal_nan=True)
            if not (same.all() or _is_rounding(a, b) or _is_rounding(b, a)):
                at = int(same.argmin())
                return start + at, float(a[at]), float(b[at])
    return None


def _is_rounding(coarse: Numbers, fine: Numbers) -> bool:
    if fine.dtype != np.float32:
        return False
    bf16 = GGMLQuantizationType.BF16
    rounded = fine.astype(np.float16), quants.dequantize(quants.quantize(fine, bf16), bf16)
    return any(np.array_equal(coarse, values) for values in rounded)


@rule(
    "sibling-keys",
    "error",
    hint="`ggufscope fix FILE --from SIBLING` copies the keys from the one that is right. If the "
    "files are meant to differ, give this one a name of its own.",
    scope="group",
)
def sibling_keys(sibling: Sibling) -> Iterator[Outcome]:
    """The tokenizer, a chat template, a special id or a hyperparameter is not as in the run's
    other quants of this model. The majority counts as right, or else the widest type."""
    return compare_hashes(sibling, Category.KEYS)


@rule(
    "sibling-shapes",
    "error",
    hint="Quantize it again from the same file as its siblings.",
    scope="group",
)
def sibling_shapes(sibling: Sibling) -> Iterator[Outcome]:
    """The file has other tensors, or other shapes, than the run's other quants of this model."""
    return compare_hashes(sibling, Category.SHAPES)


@rule(
    "sibling-values",
    "error",
    hint="It is from another checkpoint, or damaged. Quantize it again from its siblings' source, "
    "or give it a name of its own if it is another model.",
    scope="group",
)
def sibling_values(sibling: Sibling) -> Iterator[Outcome]:
    """The file was made from other weights than the run's other quants of this model. Tensors that
    quantizing leaves alone, such as norms, are compared whole, and matrices on a sample."""
    outcomes = list(compare_hashes(sibling, Category.VALUES))
    yield from outcomes
    if not any(isinstance(outcome, Hit) for outcome in outcomes):  # one cause, one finding
        yield from compare_matrices(sibling)


@rule(
    "reference",
    "error",
    hint="Quantize it again from the reference. `ggufscope diff` shows each tensor.",
    on_request=True,
    kinds={Kind.MODEL, Kind.FOREIGN, Kind.HEADLESS},
)
def reference(subject: Subject) -> Iterator[Outcome]:
    """The model is not what `--reference`, a GGUF or a checkpoint, says it should be. Its weights
    are further away than their type explains or fail the order test, or a setting, the tokenizer
    or a chat template differs. `--ignore reference:NAME` waives one of those. Keys that only
    describe the file, such as its licence, give a warning. If something could not be compared, the
    model is not verified."""
    if subject.context.reference is None:
        yield NOT_APPLICABLE
    else:
        # Importing `diff` would add a fifth to the start-up of every other check.
        from ggufscope.checks.release.reference import check_against

        yield from check_against(subject.context.reference, subject)
