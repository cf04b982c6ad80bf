"""DeepSeek up to V3.2. From V2 on, attention caches one low-rank vector for each token (MLA)."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.conversion import Unsupported
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import CURRENT, VOCABULARY, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

DEEPSEEK = Spec(
    name="deepseek",
    keys=(*k.RMS_KEYS, *experts.SIZE_KEYS, experts.EXPERT_WEIGHTS_SCALE),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS, p.SQUARE_ATTENTION, experts.after_dense(experts.ROUTED, experts.SHARED)
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROPE,
        c.scale(experts.EXPERT_WEIGHTS_SCALE),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.PERMUTED_QK, cv.routing(cv.SOFTMAX), cv.fixed(hidden_act="silu"), tried=False
    ),
)

# llama.cpp takes a file that names no gating function for DeepSeek-V2, or else for GLM-4.7-Flash.
_IS_GLM_FLASH = o.one_of(k.BLOCK_COUNT, 47, 48) & VOCABULARY.equals(154880)
_BIASED = o.first(o.word("topk_method").equals("noaux_tc"), o.MODEL_TYPE.equals("deepseek_v3"))
_GROUPED = Unsupported(
    "topk_method",
    ~o.first(o.word("topk_method").equals("noaux_tc"), True)
    & (o.number("topk_group") < o.number("n_group")),
    "llama.cpp picks groups of experts as DeepSeek V3 does, and config.json asks for another way",
)
_DEEPSEEK_ROUTING = cv.routing(
    choose(_IS_GLM_FLASH, cv.SIGMOID, cv.SOFTMAX), usually=o.only_if(_BIASED, cv.SIGMOID)
)
_OPTIONAL_BIAS = p.optional(experts.SELECTION_BIAS)
FEED_FORWARD = experts.after_dense(experts.fusable(), _OPTIONAL_BIAS, experts.SHARED)
POSITION = replace(positions.MLA, log_multiplier_unit=0.1)
# llama.cpp knows the "lite" models, which have a plain Q matrix, by their size alone.
_LITE = (
    k.MAIN_BLOCK_COUNT.equals(26)
    | k.MAIN_BLOCK_COUNT.equals(27)
    | (k.MAIN_BLOCK_COUNT.equals(48) & VOCABULARY.equals(128256))
)
_TEMPERATURE_SCALE = k.real("attention.temperature_scale")
_TEMPERATURE_LENGTH = Key("attention.temperature_length", default=0)

DEEPSEEK2 = Spec(
    name="deepseek2",
    keys=(
        *k.RMS_KEYS,
        *experts.KEYS,
        k.VOCAB_SIZE,
        k.Q_LORA_RANK.needed().only_when(~_LITE),
        k.KV_LORA_RANK.needed(),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(p.NORMS, mla.ATTENTION, FEED_FORWARD, p.when(CURRENT, p.NEXTN_HEAD))
    ),
    constraints=(
        *experts.CONSTRAINTS,
        *mla.CONSTRAINTS,
        c.NEXTN_FITS,
        Constraint(
            Topic.VALUES,
            _TEMPERATURE_SCALE.equals(0) | (_TEMPERATURE_LENGTH > 0),
            "a temperature scale needs a temperature length",
        ),
    ),
    position=replace(POSITION, cancels_magnitude=True),
    cache=mla.CACHE,
    conversion=cv.conversion(
        mla.CONVERSION,
        _DEEPSEEK_ROUTING,
        _GROUPED,
        Unsupported(
            "norm_topk_prob",
            o.MODEL_TYPE.equals("deepseek_v2") & ~o.OWN_CODE & o.switch("norm_topk_prob"),
            "transformers' own DeepSeek V2 never normalizes the experts' weights, and "
            "llama.cpp will",
        ),
    ),
)

DEEPSEEK2_OCR = Spec(
    name="deepseek2-ocr",
    keys=(*k.RMS_KEYS, *experts.KEYS),
    tensors=p.TIED_EMBEDDINGS,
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
        c.NO_GQA,
        Constraint(Topic.ROTARY, k.ROPE_FREQ_BASE.equals(10000), "the base must be 10000"),
    ),
    position=replace(positions.NEOX, fixed=True, dims=k.KEY_LENGTH),
    cache=caches.FULL,
)

SPARSE_KEYS = (
    *k.RMS_KEYS,
    *experts.KEYS,
    *mla.INDEXER_KEYS,
    k.Q_LORA_RANK.needed(),
    k.KV_LORA_RANK.needed(),
    k.ROPE_DIMENSION_SECTIONS,
)
SPARSE_BLOCK = p.group(
    p.NORMS,
    mla.ABSORBED_ATTENTION,
    experts.after_dense(experts.ROUTED, _OPTIONAL_BIAS, experts.SHARED),
    p.NEXTN_HEAD,
)
"""All but the indexer."""

DEEPSEEK32 = Spec(
    name="deepseek32",
    keys=(*SPARSE_KEYS, experts.EXPERT_GATING_FUNC.needed(), k.ROPE_SCALING_YARN_LOG_MULTIPLIER),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.with_nextn(SPARSE_BLOCK, mla.INDEXER)),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        *mla.INDEXER_FITS,
        mla.HADAMARD_FITS,
        c.NEXTN_FITS,
    ),
    position=POSITION,
    cache=mla.sparse_cache(),
    new=True,
    conversion=cv.conversion(
        mla.CONVERSION, mla.INDEXER_CONVERSION, _DEEPSEEK_ROUTING, _GROUPED, tried=False
    ),
)

SPECS = DEEPSEEK, DEEPSEEK2, DEEPSEEK2_OCR, DEEPSEEK32
