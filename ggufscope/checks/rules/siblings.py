"""Rules that check a quant against the other quants of its model, and against their source."""

from collections.abc import Iterator

from ggufscope.checks.release.differences import compare_hashes, compare_matrices
from ggufscope.checks.release.digests import Category
from ggufscope.checks.release.siblings import Sibling
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, rule
from ggufscope.checks.subject import Subject
from ggufscope.model.model import Kind


@rule(
    "sibling-keys",
    "warning",
    hint="Quantize it again from the same file as its siblings, or make the same edit to all.",
    scope="group",
)
def sibling_keys(sibling: Sibling) -> Iterator[Outcome]:
    """The tokenizer, a chat template, a special id or a hyperparameter is not as in the run's
    other quants of this model. The majority counts as right, or else the widest type."""
    return compare_hashes(sibling, Category.KEYS)


@rule(
    "sibling-shapes",
    "warning",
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
    """The weights were not made from those of `--reference`, a GGUF or a checkpoint: they are
    further away than their type explains, or fail the order test. If some tensors could not be
    compared, the model is not verified."""
    if subject.context.reference is None:
        yield NOT_APPLICABLE
    else:
        from ggufscope.checks.release.reference import check_against

        yield from check_against(subject.context.reference, subject)
