"""The parts of speech models that llama.cpp loads as a model. The rest is in a projector."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.families import bert, gpt
from ggufscope.architectures.formula import LAYER, VOCABULARY, Dim
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
_HEADLESS_ENDS = p.group(p.EMBEDDING, p.layer_norm("output_norm"))

POCKET_TTS = Spec(
    name="pockettts",
    keys=_KEYS,
    tensors=_HEADLESS_ENDS,
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, gpt.FFN),
    constraints=(
        *c.ATTENDS,
        c.HEADS_FILL_WIDTH,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.FULL_ROTATION,
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    new=True,
)

TINY_VOCA = Spec(
    name="tiny-voca",
    keys=_KEYS,
    tensors=_HEADLESS_ENDS,
    stacks=p.blocks(
        gpt.LAYER_NORMS,
        p.SQUARE_ATTENTION,
        p.values("ssm_conv1d.weight", 7, k.EMBEDDING_LENGTH),
        p.bias("ssm_conv1d", k.EMBEDDING_LENGTH),
        gpt.FFN,
        gpt.BIASES,
    ),
    constraints=(*bert.ENCODER, *c.epsilon(k.LAYER_NORM_EPSILON), *c.PARTIAL_ROTATION),
    position=positions.NORMAL,
    cache=caches.NONE,
    new=True,
)

_NARROW = Dim("position_embd.weight", 0).otherwise(k.EMBEDDING_LENGTH)

KOKORO = Spec(
    name="kokoro",
    keys=_KEYS,
    tensors=p.group(
        p.EMBEDDING,
        p.table("position_embd", _NARROW, k.CONTEXT_LENGTH),
        p.norm("token_embd_norm", _NARROW),
        p.bias("token_embd_norm", _NARROW),
        p.matrix("token_embd_proj", _NARROW, k.EMBEDDING_LENGTH),
        p.bias("token_embd_proj", k.EMBEDDING_LENGTH),
    ),
    # As in ALBERT, the one stored block runs block_count times.
    stacks=p.blocks(
        p.when(LAYER.equals(0), p.SQUARE_ATTENTION, bert.POST_NORMS, gpt.FFN, gpt.BIASES)
    ),
    constraints=(
        *bert.ENCODER,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        Constraint(
            Topic.VALUES,
            _NARROW <= k.EMBEDDING_LENGTH,
            "position_embd cannot be wider than the embedding",
        ),
    ),
    position=positions.LEARNED,
    cache=caches.NONE,
    new=True,
)

# The last tokens are only ever input, so the output may have fewer rows.
_PREDICTED = Dim("output.weight", 1)

MOSHI = Spec(
    name="moshi",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.SLIDING_WINDOW.needed()),
    tensors=p.group(
        p.EMBEDDING, p.norm("output_norm"), p.matrix("output", k.EMBEDDING_LENGTH, _PREDICTED)
    ),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROTATION,
        Constraint(
            Topic.VALUES,
            _PREDICTED <= VOCABULARY,
            "output.weight cannot have more rows than there are tokens",
        ),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,  # the window masks attention, and does not shorten the cache
    new=True,
)

SPECS = POCKET_TTS, TINY_VOCA, KOKORO, MOSHI
