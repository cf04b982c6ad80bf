"""Qwen 1 to 3, with their mixture-of-experts and vision-language forms."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import CURRENT, VOCABULARY, Dim, Formula, Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_OUTPUT_WIDTH = k.EMBEDDING_LENGTH_OUT.otherwise(k.EMBEDDING_LENGTH)
_PROJECTION = p.optional(
    p.matrix("dense_2", k.EMBEDDING_LENGTH, _OUTPUT_WIDTH), p.bias("dense_2", _OUTPUT_WIDTH)
)
_DEEPSTACK = Key("n_deepstack_layers", default=0)

QWEN2 = Spec(
    name="qwen2",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.optional(p.bias("output", VOCABULARY))),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.QWEN),
    is_70b=k.BLOCK_COUNT.equals(80),
)

QWEN = QWEN2.variant(
    "qwen",
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
        p.bias("attn_qkv", 3 * k.EMBEDDING_LENGTH),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.gated(k.FEED_FORWARD_LENGTH // 2),  # the key counts the gate and up matrices together
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
)

QWEN2VL = QWEN2.variant(
    "qwen2vl",
    # The build that we follow forgets to read the epsilon here, and earlier builds need it.
    keys=(
        *k.COMMON_KEYS,
        replace(k.LAYER_NORM_RMS_EPSILON, enforced=False),
        k.ROPE_DIMENSION_SECTIONS.needed(),
    ),
    tensors=p.group(p.TIED_ENDS, p.idle(p.bias("output", VOCABULARY))),
    position=positions.MROPE,
    conversion=lambda: cv.conversion(),
)

QWEN2MOE = QWEN2.variant(
    "qwen2moe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.experts(p.EXPERT_WIDTH_OR_SHARE),
        p.GATED_SHARED_EXPERT,
    ),
    constraints=(c.HAS_EXPERTS, *QWEN2.constraints),
    conversion=lambda: cv.conversion(cv.normalizes_experts(False)),
)

QWEN3 = Spec(
    name="qwen3",
    keys=_KEYS,
    tensors=p.group(p.TIED_ENDS, p.RANKING_HEAD, p.when(CURRENT, _PROJECTION)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.QWEN3),
)

_OUTPUTS = Dim("output.weight", 1)


def _speech_ends(short: Formula) -> p.Tensors:
    """A `short` output matrix predicts only the last tokens of the vocabulary."""
    short = CURRENT & (_OUTPUTS > 0) & short
    return p.group(
        p.EMBEDDING,
        p.norm("output_norm"),
        p.when(~short, p.optional(p.OUTPUT)),
        p.when(short, p.matrix("output", k.EMBEDDING_LENGTH, _OUTPUTS)),
        p.RANKING_HEAD,
    )


QWEN3VL = QWEN3.variant(
    "qwen3vl",
    keys=(*_KEYS, k.ROPE_DIMENSION_SECTIONS.needed(), _DEEPSTACK),
    # An aligner predicts a few timestamps. A text model that lacks some rows gives nonsense.
    tensors=_speech_ends(8 * _OUTPUTS < VOCABULARY),
    constraints=(
        *QWEN3.constraints,
        Constraint(
            Topic.VALUES, _DEEPSTACK < k.BLOCK_COUNT, "image features cannot enter the last block"
        ),
    ),
    position=positions.IMROPE,
    conversion=lambda: cv.conversion(cv.QWEN3, cv.DEEPSTACK),
)

QWEN3MOE = QWEN3.variant(
    "qwen3moe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    constraints=(c.HAS_EXPERTS, *QWEN3.constraints),
    conversion=lambda: cv.conversion(cv.normalizes_experts(True)),
)

QWEN3VLMOE = QWEN3MOE.variant(
    "qwen3vlmoe",
    keys=(*QWEN3VL.keys, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(c.HAS_EXPERTS, *QWEN3VL.constraints),
    position=positions.IMROPE,
    conversion=lambda: cv.conversion(cv.EXPERTS_BY_INPUT, cv.DEEPSTACK),
)

QWEN3TTS = QWEN3VL.variant(
    "qwen3tts",
    tensors=_speech_ends(_OUTPUTS < VOCABULARY),
    constraints=(
        *QWEN3VL.constraints,
        Constraint(
            Topic.VALUES,
            Has("output.weight", whole=True) | (VOCABULARY >= 3072),
            "without output.weight, the vocabulary must hold the codec's 3,072 tokens",
        ),
    ),
    new=True,
)

_SPATIAL_BASE = k.real("rope.freq_base_spatial").needed()

# Half of each head turns with a token's position. The two other quarters turn with its row and
# column in an image, at a base of their own, and stay still for text.
SENSENOVA = QWEN3.variant(
    "sensenova_u1",
    keys=(*_KEYS, _SPATIAL_BASE),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.when(~Has("attn_qkv.weight"), p.ATTENTION),  # llama.cpp aborts on a fused matrix
        p.HEAD_NORMS,
        p.GATED_FFN,
    ),
    constraints=(
        *c.DECODER,
        c.positive(_SPATIAL_BASE),
        Constraint(
            Topic.ROTARY,
            (k.KEY_LENGTH % 8).equals(0),
            "RoPE turns pairs in each quarter of a head, so its size must be a multiple of 8",
        ),
    ),
    position=replace(positions.NEOX, dims=k.KEY_LENGTH, dims_divisor=2, unscaled=True),
    new=True,
)

SPECS = QWEN, QWEN2, QWEN2VL, QWEN2MOE, QWEN3, QWEN3VL, QWEN3MOE, QWEN3VLMOE, QWEN3TTS, SENSENOVA
