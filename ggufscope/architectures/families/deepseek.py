"""DeepSeek up to V3.2. From V2 on, attention caches one low-rank vector for each token (MLA)."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, latent
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import CURRENT, VOCABULARY
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)
_OPTIONAL_BIAS = p.optional(experts.SELECTION_BIAS)
FEED_FORWARD = experts.after_dense(experts.fusable(), _OPTIONAL_BIAS, experts.SHARED)
POSITION = replace(positions.LATENT, log_multiplier_unit=0.1)

DEEPSEEK = Spec(
    name="deepseek",
    keys=(*_KEYS, *experts.SIZE_KEYS, experts.WEIGHTS_SCALE),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS, p.SQUARE_ATTENTION, experts.after_dense(experts.ROUTED, experts.SHARED)
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROTATION,
        c.scale(experts.WEIGHTS_SCALE),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.PERMUTED, cv.routing(cv.SOFTMAX), tried=False),
)

# llama.cpp knows the "lite" models, which have a plain Q matrix, by their size alone.
_TRUNK = k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS
_LITE = _TRUNK.equals(26) | _TRUNK.equals(27) | (_TRUNK.equals(48) & VOCABULARY.equals(128256))
_TEMPERATURE = k.real("attention.temperature_scale")
_TEMPERATURE_LENGTH = Key("attention.temperature_length", default=0)

DEEPSEEK2 = Spec(
    name="deepseek2",
    keys=(
        *_KEYS,
        *experts.KEYS,
        k.VOCAB_SIZE,
        k.Q_LORA_RANK.needed().only_when(~_LITE),
        k.KV_LORA_RANK.needed(),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS, latent.ATTENTION, FEED_FORWARD, p.when(CURRENT, p.PREDICTION_HEAD)
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        *latent.CONSTRAINTS,
        c.PREDICTION_FITS,
        Constraint(
            Topic.VALUES,
            _TEMPERATURE.equals(0) | (_TEMPERATURE_LENGTH > 0),
            "a temperature scale needs a temperature length",
        ),
    ),
    position=replace(POSITION, cancels_magnitude=True),
    cache=latent.CACHE,
    conversion=lambda: cv.conversion(cv.LATENT, cv.DEEPSEEK_ROUTING),
)

DEEPSEEK2_OCR = Spec(
    name="deepseek2-ocr",
    keys=(*_KEYS, *experts.KEYS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.when(CURRENT, p.projections(k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH)),
        p.when(
            ~CURRENT,
            *(p.linear(f"attn_{part}", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH) for part in "qkv"),
        ),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        FEED_FORWARD,
    ),
    constraints=(
        *experts.CONSTRAINTS,
        *c.HEADS,
        c.EQUAL_HEAD_SIZES,
        c.HEADS_FILL_WIDTH,
        c.UNGROUPED,
        Constraint(Topic.ROTARY, k.ROPE_FREQ_BASE.equals(10000), "the base must be 10000"),
    ),
    position=replace(positions.NEOX, fixed=True, dims=k.KEY_LENGTH),
    cache=caches.FULL,
)

SPARSE_KEYS = (
    *_KEYS,
    *experts.KEYS,
    *latent.INDEXER_KEYS,
    k.Q_LORA_RANK.needed(),
    k.KV_LORA_RANK.needed(),
    k.ROPE_DIMENSION_SECTIONS,
)
SPARSE_BLOCK = p.group(
    p.NORMS,
    latent.ABSORBED_ATTENTION,
    experts.after_dense(experts.ROUTED, _OPTIONAL_BIAS, experts.SHARED),
    p.PREDICTION_HEAD,
)
"""All but the indexer."""

DEEPSEEK32 = Spec(
    name="deepseek32",
    keys=(*SPARSE_KEYS, experts.GATING.needed(), k.ROPE_SCALING_YARN_LOG_MULTIPLIER),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(p.with_prediction(SPARSE_BLOCK, latent.INDEXER)),
    constraints=(
        *experts.CONSTRAINTS,
        experts.STATED_GATING,
        latent.ONLY_ABSORBED,
        *latent.CONSTRAINTS,
        *latent.INDEXER_FITS,
        latent.HADAMARD_FITS,
        c.PREDICTION_FITS,
    ),
    position=POSITION,
    cache=latent.sparse_cache(),
    new=True,
    conversion=lambda: cv.conversion(cv.LATENT, cv.INDEXER, cv.DEEPSEEK_ROUTING, tried=False),
)

SPECS = DEEPSEEK, DEEPSEEK2, DEEPSEEK2_OCR, DEEPSEEK32
