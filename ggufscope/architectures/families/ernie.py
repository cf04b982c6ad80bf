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
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.ROPE_SECTIONS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.ERNIE),
)

ERNIE_MOE = ERNIE.variant(
    "ernie4_5-moe",
    keys=(*ERNIE.keys, k.EXPERT_WIDTH.needed(), k.EXPERT_STEP.needed()),
    stacks=p.blocks(
        _ATTENTION,
        experts.after_dense(
            p.experts_with_optional_gate(k.EXPERT_WIDTH),
            p.optional(experts.SELECTION_BIAS),
            p.when(k.SHARED_EXPERT_WIDTH > 0, p.gated(k.SHARED_EXPERT_WIDTH, "_shexp")),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *ERNIE.constraints,
        c.positive(k.EXPERT_STEP, Topic.EXPERTS),
        Constraint(
            Topic.EXPERTS,
            experts.DENSE | k.EXPERT_STEP.divides(LAYER + 1),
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
