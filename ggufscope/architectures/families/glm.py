"""GLM, from ChatGLM to GLM 5."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.components import experts, kda, latent, streams
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families.deepseek import SPARSE_BLOCK, SPARSE_KEYS
from ggufscope.architectures.formula import CURRENT, LAYER, NEVER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)

CHATGLM = Spec(
    name="chatglm",
    keys=_KEYS,
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.projections(p.QUERY_WIDTH),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.FUSED_FFN,
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.CHATGLM, cv.ADDS_NO_BOS),
)

GLM4 = Spec(
    name="glm4",
    keys=(*_KEYS, k.ROPE_DIMENSION_SECTIONS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.NORMS,
            p.ATTENTION,
            p.norm("post_attention_norm"),
            p.FUSED_FFN,
            p.norm("post_ffw_norm"),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(*c.DECODER, c.PREDICTION_FITS, *c.PARTIAL_ROTATION),
    position=replace(positions.NORMAL, with_sections=positions.Position.MROPE),
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.GLM),
)

GLM4MOE = GLM4.variant(
    "glm4moe",
    keys=(*GLM4.keys, *experts.KEYS),
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.with_prediction(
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
                p.PREDICTION_HEAD,
            ),
        )
    ),
    constraints=(c.HAS_EXPERTS, *GLM4.constraints, *experts.ROUTING),
    position=replace(GLM4.position, scheme=positions.Position.NEOX),
    conversion=lambda: cv.conversion(cv.GLM, cv.routing(cv.SIGMOID, usually=cv.SIGMOID)),
)

# Without the key, llama.cpp takes a model with a long context for GLM 5.2, and knows its pattern.
_PATTERN_OF_5_2 = (LAYER < 2) | ((LAYER < 78) & (LAYER % 4).equals(2))
_INDEXES = latent.indexing((k.CONTEXT_LENGTH < 2**20) | _PATTERN_OF_5_2)
_LENIENT_INDEXER = p.group(
    *(p.expected(tensor) if tensor.use is Use.VALUES else tensor for tensor in latent.INDEXER)
)

GLM_DSA = Spec(
    name="glm-dsa",
    keys=(*SPARSE_KEYS, k.NEXTN_PREDICT_LAYERS, latent.OPTIONAL_TYPES),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.optional_when(p.PREDICTS & ~CURRENT, SPARSE_BLOCK),
            # The older build needs every indexer, and uses none.
            p.when(CURRENT, p.needed_when(~p.PREDICTS & _INDEXES, _LENIENT_INDEXER)),
            p.when(~CURRENT, p.computed_when(NEVER, p.optional_when(p.PREDICTS, latent.INDEXER))),
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        latent.ONLY_ABSORBED,
        *latent.CONSTRAINTS,
        *latent.INDEXER_FITS,
        latent.HADAMARD_FITS,
        latent.first_indexes(_INDEXES),
        c.PREDICTION_FITS,
    ),
    position=positions.LATENT,
    cache=replace(
        latent.sparse_cache(_INDEXES),
        note=f"llama.cpp {OLDER_BUILD} has no indexer cache for this model.",
    ),
    conversion=lambda: cv.conversion(cv.LATENT, cv.INDEXER, cv.routing(cv.SIGMOID)),
)

_POOL = Key("attention.indexer.kpool", required=True)
_POOLING_INDEXER = p.group(
    latent.INDEXER,
    p.matrix("indexer_compressor_gate", k.EMBEDDING_LENGTH, latent.INDEXER_LENGTH),
    p.values("indexer_compressor_ape.weight", latent.INDEXER_LENGTH, _POOL),
)
_POOLS = caches.Store("indexer", 3 * latent.INDEXER_LENGTH, ~kda.RECURRENT & latent.OWN_INDEXER)
"""For each token its key, its gate, and the key of its pool."""
_SHARES = ~p.PREDICTS & ~latent.OWN_INDEXER

GLM5_NEXT = Spec(
    name="glm5-next",
    keys=(
        *_KEYS,
        *experts.KEYS,
        *experts.CLAMPS,
        *kda.KEYS,
        *streams.KEYS,
        *latent.INDEXER_KEYS,
        k.Q_LORA_RANK.needed(),
        k.real(k.LAYER_NORM_EPSILON.name),
        kda.LOWER_BOUND,
        k.flag("attention.indexer.kpool_select_tail"),
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS,
            p.when(~p.PREDICTS, streams.MIXERS),
            kda.mixer(
                p.group(
                    kda.SPLIT_PROJECTIONS,
                    kda.low_rank("ssm_f"),
                    kda.low_rank("ssm_g"),
                    p.values("ssm_a", k.HEAD_COUNT),
                ),
                p.group(
                    latent.ABSORBED_ATTENTION,
                    p.optional_when(_SHARES, p.computed_when(~_SHARES, _POOLING_INDEXER)),
                ),
            ),
            experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS, experts.SHARED),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        *kda.CONSTRAINTS,
        kda.indexed(latent.OWN_INDEXER),
        *streams.CONSTRAINTS,
        c.PREDICTION_FITS,
        Constraint(
            Topic.VALUES,
            (_POOL > 1) & _POOL.divides(latent.INDEXER_TOP),
            "the indexer picks whole pools of several tokens",
        ),
    ),
    position=positions.NONE,
    cache=replace(kda.CACHE, value_length=k.KV_LORA_RANK, stores=(_POOLS,)),
    by_block=(k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    new=True,
)

SPECS = CHATGLM, GLM4, GLM4MOE, GLM_DSA, GLM5_NEXT
