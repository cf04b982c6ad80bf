"""Kimi Linear and K3, which mix delta attention with MLA. Kimi K2 is a deepseek2."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import experts, kda, latent
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Spec

_KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    *kda.KEYS,
    *experts.SIZE_KEYS,
    experts.WEIGHTS_SCALE,
    experts.GATING.needed(),
)
_KEY_VALUES = p.group(latent.COMPRESSION, latent.SPLIT_EXPANSION, latent.OUTPUT)
_SHARED_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH * k.EXPERT_SHARED_COUNT.otherwise(1)
_SHARED_GATE = p.expected(p.linear("ffn_gate_shexp", k.EMBEDDING_LENGTH, _SHARED_WIDTH))
_SHARED = p.group(
    p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, _SHARED_WIDTH),
    p.linear("ffn_down_shexp", _SHARED_WIDTH, k.EMBEDDING_LENGTH),
)

KIMI_LINEAR = Spec(
    name="kimi-linear",
    keys=_KEYS,
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        kda.mixer(
            p.group(
                p.newly_fusable(p.projections(kda.INNER, kda.INNER, kda.INNER)),
                kda.low_rank("ssm_f"),
                kda.low_rank("ssm_g"),
                p.values("ssm_a", 1, k.HEAD_COUNT),
            ),
            p.group(latent.PLAIN_QUERY, _KEY_VALUES),
        ),
        experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS, _SHARED_GATE, _SHARED),
    ),
    constraints=(*experts.CONSTRAINTS, experts.STATED_GATING, *kda.CONSTRAINTS),
    position=positions.NONE,
    cache=kda.CACHE,
    by_block=(k.HEAD_COUNT_KV,),
    conversion=lambda: cv.conversion(cv.KIMI_LINEAR),
)

# K3's blocks weigh the outputs of earlier ones, and its experts work in a narrower space.
_RESIDUAL_SPAN = Key("attn_res.block_size", required=True)
_LATENT = Key("expert_latent_length", default=0)
_INNER = _LATENT.otherwise(k.EMBEDDING_LENGTH)
_BETA = k.real("activation.situ_beta").needed()
_LOW_RANK = Has("attn_q_a_norm.weight")
_K3_BLOCK = p.group(
    p.NORMS,
    p.when(_RESIDUAL_SPAN > 0, p.norm("attn_res_score"), p.norm("ffn_res_score")),
    kda.mixer(
        p.group(
            kda.SPLIT_PROJECTIONS,
            kda.low_rank("ssm_f"),
            p.matrix("ssm_g", k.EMBEDDING_LENGTH, kda.INNER),
            p.values("ssm_a", k.HEAD_COUNT),
        ),
        p.group(
            p.when(_LOW_RANK, latent.LOW_RANK_QUERY),
            p.when(~_LOW_RANK, latent.PLAIN_QUERY),
            _KEY_VALUES,
            p.optional(p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT * latent.HEAD_VALUE)),
        ),
    ),
    experts.after_dense(
        p.ROUTER,
        experts.SELECTION_BIAS,
        p.linear("ffn_gate_exps", _INNER, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_up_exps", _INNER, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, _INNER, k.EXPERT_COUNT),
        p.when(
            _LATENT > 0,
            p.matrix("ffn_routed_down", k.EMBEDDING_LENGTH, _LATENT),
            p.matrix("ffn_routed_up", _LATENT, k.EMBEDDING_LENGTH),
            p.optional(p.norm("ffn_routed_norm", _LATENT)),
        ),
        p.when(k.EXPERT_SHARED_COUNT > 0, _SHARED_GATE),
        p.when(
            k.EXPERT_SHARED_COUNT.equals(0),
            p.optional(p.linear("ffn_gate_shexp", k.EMBEDDING_LENGTH, _SHARED_WIDTH)),
        ),
        p.needed_when(Has("ffn_gate_shexp.weight"), _SHARED),
    ),
)

KIMI_K3 = KIMI_LINEAR.variant(
    "kimi-k3",
    keys=(
        *_KEYS,
        experts.WEIGHTS_NORM,
        kda.LOWER_BOUND,
        _BETA,
        k.real("activation.situ_linear_beta").needed(),
    ),
    tensors=p.group(p.UNTIED_ENDS, p.when(_RESIDUAL_SPAN > 0, p.norm("output_res_score"))),
    stacks=p.blocks(_K3_BLOCK),
    cache=replace(kda.CACHE, value_length=k.KV_LORA_RANK),
    new=True,
)

_INDEXES = ~kda.RECURRENT & latent.OWN_INDEXER

KIMI_K31 = KIMI_K3.variant(
    "kimi-k31",
    keys=(*KIMI_K3.keys, *latent.INDEXER_KEYS, k.real(k.LAYER_NORM_EPSILON.name, 1e-5)),
    stacks=p.blocks(_K3_BLOCK, p.when(_INDEXES, latent.INDEXER)),
    constraints=(
        *KIMI_K3.constraints,
        *map(c.positive, (*latent.INDEXER_KEYS, k.Q_LORA_RANK)),
        kda.indexed(latent.OWN_INDEXER),
    ),
    cache=replace(KIMI_K3.cache, stores=(latent.indexer_keys(_INDEXES),)),
    new=True,
)

SPECS = KIMI_LINEAR, KIMI_K3, KIMI_K31
