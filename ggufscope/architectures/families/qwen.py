"""Qwen 1 to 3, with their mixture-of-experts and vision-language forms."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import AnswerHead, Expect, Unsupported
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import CURRENT, VOCABULARY, Dim, Formula, Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_QWEN2_CONVERSION = (rope.default_base(1e4), cv.fixed(use_mrope=False))

QWEN2 = Spec(
    name="qwen2",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.optional(p.bias("output", VOCABULARY))),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(_QWEN2_CONVERSION),
    is_70b=k.BLOCK_COUNT.equals(80),
)

QWEN = QWEN2.variant(
    "qwen",
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
        p.bias("attn_qkv", 3 * k.EMBEDDING_LENGTH),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.gated(k.FEED_FORWARD_LENGTH // 2),  # the key counts the gate and up matrices together
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROPE),
)

QWEN2VL = QWEN2.variant(
    "qwen2vl",
    # The build that we follow forgets to read the epsilon here, and earlier builds need it.
    keys=(
        *k.COMMON_KEYS,
        replace(k.LAYER_NORM_RMS_EPSILON, enforced=False),
        k.ROPE_DIMENSION_SECTIONS.needed(),
    ),
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.bias("output", VOCABULARY))),
    position=positions.MROPE,
    conversion=cv.conversion(
        Unsupported(
            "rms_norm_eps",
            o.number("rms_norm_eps") > cv.SMALL_EPSILON,
            "llama.cpp does not read the epsilon of qwen2vl, and this one is large enough "
            "to matter",
        )
    ),
)

QWEN2MOE = QWEN2.variant(
    "qwen2moe",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.experts(p.EXPERT_WIDTH_OR_SHARE),
        p.GATED_SHARED_EXPERT,
    ),
    constraints=(c.HAS_EXPERTS, *QWEN2.constraints),
    conversion=cv.conversion(
        cv.normalizes_experts(False),
        Unsupported(
            "layer_types",
            o.LAYER_TYPE.equals("sliding_attention") & ~o.given(o.SLIDING_WINDOW),
            "config.json gives a block a window of no tokens, and llama.cpp lets it attend to all",
        ),
    ),
)

_QWEN3_CONVERSION = (_QWEN2_CONVERSION, AnswerHead(("yes", "no")))
_PROJECTION = p.optional(
    p.matrix("dense_2", k.EMBEDDING_LENGTH, k.OUTPUT_WIDTH), p.bias("dense_2", k.OUTPUT_WIDTH)
)

QWEN3 = Spec(
    name="qwen3",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.RANKING_HEAD, p.when(CURRENT, _PROJECTION)),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(_QWEN3_CONVERSION),
)

_DEEPSTACK = Expect(
    Key("n_deepstack_layers", default=0),
    o.computed(len, o.whole("vision_config.deepstack_visual_indexes")),
)
_N_DEEPSTACK_LAYERS = Key("n_deepstack_layers", default=0)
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
    keys=(*k.RMS_KEYS, k.ROPE_DIMENSION_SECTIONS.needed(), _N_DEEPSTACK_LAYERS),
    # An aligner predicts a few timestamps. A text model that lacks some rows gives nonsense.
    tensors=_speech_ends(8 * _OUTPUTS < VOCABULARY),
    constraints=(
        *QWEN3.constraints,
        Constraint(
            Topic.VALUES,
            _N_DEEPSTACK_LAYERS < k.BLOCK_COUNT,
            "image features cannot enter the last block",
        ),
    ),
    position=positions.IMROPE,
    conversion=cv.conversion(_QWEN3_CONVERSION, _DEEPSTACK),
)

QWEN3MOE = QWEN3.variant(
    "qwen3moe",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    constraints=(c.HAS_EXPERTS, *QWEN3.constraints),
    conversion=cv.conversion(cv.normalizes_experts(True)),
)

QWEN3VLMOE = QWEN3MOE.variant(
    "qwen3vlmoe",
    keys=(*QWEN3VL.keys, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(c.HAS_EXPERTS, *QWEN3VL.constraints),
    position=positions.IMROPE,
    conversion=cv.conversion(cv.TRANSPOSED_EXPERTS, _DEEPSTACK, cv.normalizes_experts(True)),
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

SPECS = QWEN2, QWEN, QWEN2VL, QWEN2MOE, QWEN3, QWEN3VL, QWEN3MOE, QWEN3VLMOE, QWEN3TTS
