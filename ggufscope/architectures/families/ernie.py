"""ERNIE 4.5, and PaddleOCR, which is built on it."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import LAYER
from ggufscope.architectures.spec import Constraint, Spec, Topic

_ATTENTION = p.group(p.NORMS, p.ATTENTION, p.idle(p.OUTPUT_BIAS))

ERNIE = Spec(
    name="ernie4_5",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.ROPE_DIMENSION_SECTIONS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.ERNIE),
)

ERNIE_MOE = ERNIE.variant(
    "ernie4_5-moe",
    keys=(*ERNIE.keys, k.EXPERT_FEED_FORWARD_LENGTH.needed(), k.INTERLEAVE_MOE_LAYER_STEP.needed()),
    stacks=p.blocks(
        _ATTENTION,
        experts.after_dense(
            p.experts_with_optional_gate(k.EXPERT_FEED_FORWARD_LENGTH),
            p.optional(experts.SELECTION_BIAS),
            p.when(
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0,
                p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
            ),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *ERNIE.constraints,
        c.positive(k.INTERLEAVE_MOE_LAYER_STEP, Topic.EXPERTS),
        Constraint(
            Topic.EXPERTS,
            experts.DENSE | k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1),
            "every block after the leading dense ones has experts, so the step can skip none",
            advisory=True,
        ),
    ),
    conversion=lambda: cv.conversion(cv.ERNIE, cv.ERNIE_EXPERTS),
)

PADDLEOCR = ERNIE.variant(
    "paddleocr",
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.OUTPUT_BIAS, p.GATED_FFN),
    position=positions.MROPE,
)

SPECS = ERNIE, ERNIE_MOE, PADDLEOCR
