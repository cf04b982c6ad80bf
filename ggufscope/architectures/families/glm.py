"""GLM, from ChatGLM to GLM 5."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.components import experts, kda, mla
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.conversion import Expect, Fixed, SplitPairs, change
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import deepseek
from ggufscope.architectures.formula import CURRENT, LAYER, NEVER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

CHATGLM = Spec(
    name="chatglm",
    keys=k.RMS_KEYS,
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.projections(p.QUERY_WIDTH),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.FUSED_FFN,
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.UNPREFIXED,
        Expect(k.CONTEXT_LENGTH, o.first(o.number("seq_length"), o.MAX_POSITION_EMBEDDINGS)),
        Expect(k.FEED_FORWARD_LENGTH, o.first(o.number("ffn_hidden_size"), o.INTERMEDIATE_SIZE)),
        Expect(k.HEAD_COUNT_KV, o.first(o.number("multi_query_group_num"), o.NUM_KEY_VALUE_HEADS)),
        cv.if_stored(k.LAYER_NORM_RMS_EPSILON, o.number("layernorm_epsilon", "rms_norm_eps")),
        Expect(k.ROPE_FREQ_BASE, o.first(o.number("rope_ratio") * 1e4, o.ROPE_THETA, 1e4)),
        cv.HALF_ROPE,
        cv.ADDS_NO_BOS,
        cv.fixed(apply_residual_connection_post_layernorm=False, post_layer_norm=True),
        cv.fixed(rmsnorm=True, original_rope=True, kv_channels=k.KEY_LENGTH),
        cv.unused("add_(bias_linear|qkv_bias) multi_query_attention apply_query_key_layer_scaling"),
        cv.unused("fp32_residual_connection"),
        cv.unused("max_position_embeddings"),
    ),
)

_GLM_CONVERSION = (
    cv.HALF_ROPE,
    cv.UNUSED_NEXTN_BLOCKS,
    change(
        r"[qk]_proj\.",
        SplitPairs(o.HEAD_SIZE, cv.HALF_ROPE.value),
        when=o.given(o.whole("rope.mrope_section")) & ~o.given(o.NUM_EXPERTS),
    ),
)
"""With several position axes, llama.cpp pairs a head's halves, and dense GLM pairs neighbours."""

GLM4 = Spec(
    name="glm4",
    keys=(*k.RMS_KEYS, k.ROPE_DIMENSION_SECTIONS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            p.NORMS,
            p.ATTENTION,
            p.norm("post_attention_norm"),
            p.FUSED_FFN,
            p.norm("post_ffw_norm"),
            p.NEXTN_HEAD,
        )
    ),
    constraints=(*c.DECODER, c.NEXTN_FITS, *c.PARTIAL_ROPE),
    position=replace(positions.NORMAL, with_sections=positions.Position.MROPE),
    cache=caches.FULL,
    conversion=cv.conversion(_GLM_CONVERSION),
)

GLM4MOE = GLM4.variant(
    "glm4moe",
    keys=(*GLM4.keys, *experts.KEYS),
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            p.with_nextn(
                p.norm("attn_norm"),
                p.ATTENTION,
                p.optional(p.HEAD_NORMS),
                p.norm("post_attention_norm"),
                experts.after_dense(
                    p.experts(p.EXPERT_WIDTH_OR_SHARE),
                    experts.SELECTION_BIAS,
                    p.when(
                        k.EXPERT_SHARED_COUNT > 0,
                        p.gated(p.EXPERT_WIDTH_OR_SHARE * k.EXPERT_SHARED_COUNT, "_shexp"),
                    ),
                ),
                p.NEXTN_HEAD,
            ),
        )
    ),
    constraints=(c.HAS_EXPERTS, *GLM4.constraints, *experts.ROUTING),
    position=replace(GLM4.position, scheme=positions.Position.NEOX),
    conversion=cv.conversion(
        _GLM_CONVERSION,
        cv.routing(cv.SIGMOID, usually=cv.SIGMOID),
        cv.fixed(topk_method="noaux_tc"),
    ),
)

# Without the key, llama.cpp takes a model with a long context for GLM 5.2, and knows its pattern.
_PATTERN_OF_5_2 = (LAYER < 2) | ((LAYER < 78) & (LAYER % 4).equals(2))
_INDEXES = mla.has_indexer((k.CONTEXT_LENGTH < 2**20) | _PATTERN_OF_5_2)
_LENIENT_INDEXER = p.group(
    *(p.expected(tensor) if tensor.use is Use.VALUES else tensor for tensor in mla.INDEXER)
)

GLM_DSA = Spec(
    name="glm-dsa",
    keys=(*deepseek.SPARSE_KEYS, k.NEXTN_PREDICT_LAYERS, mla.OPTIONAL_INDEXER_TYPES),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.optional_when(k.IS_NEXTN_LAYER & ~CURRENT, deepseek.SPARSE_BLOCK),
            # The older build needs every indexer, and uses none.
            p.when(CURRENT, p.needed_when(~k.IS_NEXTN_LAYER & _INDEXES, _LENIENT_INDEXER)),
            p.when(
                ~CURRENT, p.computed_when(NEVER, p.optional_when(k.IS_NEXTN_LAYER, mla.INDEXER))
            ),
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        *mla.INDEXER_FITS,
        mla.HADAMARD_FITS,
        mla.first_has_indexer(_INDEXES),
        c.NEXTN_FITS,
    ),
    position=positions.MLA,
    cache=replace(
        mla.sparse_cache(_INDEXES),
        note=f"llama.cpp {OLDER_BUILD} has no indexer cache for this model.",
    ),
    conversion=cv.conversion(
        mla.CONVERSION,
        mla.INDEXER_CONVERSION,
        cv.routing(cv.SIGMOID),
        cv.fixed(topk_method="noaux_tc", rope_interleave=True, indexer_rope_interleave=True),
        Fixed(o.word("indexer_types"), "full"),
    ),
)

_INDEXER_KPOOL = Key("attention.indexer.kpool", required=True)
_POOLING_INDEXER = p.group(
    mla.INDEXER,
    p.matrix("indexer_compressor_gate", k.EMBEDDING_LENGTH, mla.INDEXER_KEY_LENGTH),
    p.values("indexer_compressor_ape.weight", mla.INDEXER_KEY_LENGTH, _INDEXER_KPOOL),
)
_POOLS = caches.Store("indexer", 3 * mla.INDEXER_KEY_LENGTH, ~kda.RECURRENT & mla.HAS_INDEXER)
"""For each token its key, its gate, and the key of its pool."""
_SHARES_INDEXER = ~k.IS_NEXTN_LAYER & ~mla.HAS_INDEXER

GLM5_NEXT = Spec(
    name="glm5-next",
    keys=(
        *k.RMS_KEYS,
        *experts.KEYS,
        *experts.CLAMP_KEYS,
        *kda.KEYS,
        *hc.KEYS,
        *mla.INDEXER_KEYS,
        k.Q_LORA_RANK.needed(),
        k.real(k.LAYER_NORM_EPSILON.name),
        kda.GATE_LOWER_BOUND,
        k.flag("attention.indexer.kpool_select_tail"),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.NORMS,
            p.when(~k.IS_NEXTN_LAYER, hc.MIXERS),
            kda.mixer(
                p.group(
                    kda.SPLIT_PROJECTIONS,
                    kda.low_rank("ssm_f"),
                    kda.low_rank("ssm_g"),
                    p.values("ssm_a", k.HEAD_COUNT),
                ),
                p.group(
                    mla.ABSORBED_ATTENTION,
                    p.optional_when(
                        _SHARES_INDEXER, p.computed_when(~_SHARES_INDEXER, _POOLING_INDEXER)
                    ),
                ),
            ),
            experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS, experts.SHARED),
            p.NEXTN_HEAD,
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        *kda.CONSTRAINTS,
        kda.needs_indexer(mla.HAS_INDEXER),
        *hc.CONSTRAINTS,
        c.NEXTN_FITS,
        Constraint(
            Topic.VALUES,
            (_INDEXER_KPOOL > 1) & _INDEXER_KPOOL.divides(mla.INDEXER_TOP_K),
            "the indexer picks whole pools of several tokens",
        ),
    ),
    position=positions.NONE,
    cache=replace(kda.CACHE, value_length=k.KV_LORA_RANK, stores=(_POOLS,)),
    by_block=(k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    new=True,
)

SPECS = CHATGLM, GLM4, GLM4MOE, GLM_DSA, GLM5_NEXT
