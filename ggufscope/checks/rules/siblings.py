"""Rules that hold a quant to the other quants of its model, and to what they were made from."""

from collections.abc import Iterator

from ggufscope.checks.release.portrait import Trait
from ggufscope.checks.rule import NOT_APPLICABLE, Outcome, rule
from ggufscope.checks.subject import Subject
from ggufscope.model.model import Kind

# The run judges the three rules on siblings, once it has seen them all.


@rule(
    Trait.KEYS.value,
    "warning",
    hint="Quantize it again from the same file as its siblings, or make the same edit to all.",
)
def sibling_keys(subject: Subject) -> Iterator[Outcome]:
    """The tokenizer, a chat template, a special id or a hyperparameter is not as in the run's
    other quants of this model. The majority counts as right, or else the widest type."""
    yield NOT_APPLICABLE


@rule(Trait.SHAPES.value, "warning", hint="Quantize it again from the same file as its siblings.")
def sibling_shapes(subject: Subject) -> Iterator[Outcome]:
    """The file has other tensors, or other shapes, than the run's other quants of this model."""
    yield NOT_APPLICABLE


@rule(
    Trait.VALUES.value,
    "warning",
    hint="It is from another checkpoint, or damaged. Quantize it again from its siblings' source.",
)
def sibling_values(subject: Subject) -> Iterator[Outcome]:
    """Tensors that quantizing leaves alone, such as norms, have other values than in the run's
    other quants of this model."""
    yield NOT_APPLICABLE


@rule(
    "reference",
    "error",
    hint="Quantize it again from the reference. `ggufscope diff` shows each tensor.",
    on_request=True,
)
def reference(subject: Subject) -> Iterator[Outcome]:
    """The weights were not made from those of `--reference`, a GGUF or a checkpoint: they are
    further away than their type explains, or fail the order test. Tensors that could not be
    compared are a warning."""
    given = subject.context.reference
    if given is None or subject.model.kind.reported is not Kind.MODEL:
        yield NOT_APPLICABLE
    else:
        from ggufscope.checks.release.reference import held_to

        yield from held_to(given, subject)
