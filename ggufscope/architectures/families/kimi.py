"""Kimi Linear and K3, which mix delta attention with MLA. Kimi K2 is a deepseek2."""

import operator
from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import experts, kda, mla
from ggufscope.architectures.conversion import Expect
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import LAYER, Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Spec

_ATTENDS = o.computed(operator.contains, o.whole("linear_attn_config.full_attn_layers"), LAYER + 1)
_KEYS = (
    *k.RMS_KEYS,
    *kda.KEYS,
    *experts.SIZE_KEYS,
    experts.EXPERT_WEIGHTS_SCALE,
    experts.EXPERT_GATING_FUNC.needed(),
)
_KEY_VALUES = p.group(mla.COMPRESSION, mla.SPLIT_EXPANSION, mla.OUTPUT)
_SHARED_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH * k.EXPERT_SHARED_COUNT.otherwise(1)
_SHARED_GATE = p.expected(p.linear("ffn_gate_shexp", k.EMBEDDING_LENGTH, _SHARED_WIDTH))
_SHARED = p.group(
    p.linear("ffn_up_shexp", k.EMBEDDING_LENGTH, _SHARED_WIDTH),
    p.linear("ffn_down_shexp", _SHARED_WIDTH, k.EMBEDDING_LENGTH),
)

KIMI_LINEAR = Spec(
    name="kimi-linear",
    keys=_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        kda.mixer(
            p.group(
                p.newly_fusable(p.projections(kda.INNER, kda.INNER, kda.INNER)),
                kda.low_rank("ssm_f"),
                kda.low_rank("ssm_g"),
                p.values("ssm_a", 1, k.HEAD_COUNT),
            ),
            p.group(mla.PLAIN_QUERY, _KEY_VALUES),
        ),
        experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS, _SHARED_GATE, _SHARED),
    ),
    constraints=(*experts.CONSTRAINTS, experts.GATING_REQUIRED, *kda.CONSTRAINTS),
    position=positions.NONE,
    cache=kda.CACHE,
    by_block=(k.HEAD_COUNT_KV,),
    conversion=cv.conversion(
        mla.SPLIT_KV_B,
        cv.NUMBERED_EXPERTS,
        cv.SCALED_EXPERTS,
        cv.DENSE_FIRST,
        cv.NEGATED_A_LOG,
        rope.NO_ROPE,
        Expect(k.CONTEXT_LENGTH, o.number("max_position_embeddings", "model_max_length")),
        Expect(k.Q_LORA_RANK, o.number("q_lora_rank")),
        Expect(k.KV_LORA_RANK, mla.KV_LORA_RANK),
        Expect(k.HEAD_COUNT_KV, _ATTENDS * 1),
        Expect(k.KEY_LENGTH, mla.KV_LORA_RANK + mla.QK_ROPE_HEAD_DIM),
        cv.not_from_config(k.VALUE_LENGTH),
        Expect(k.KEY_LENGTH_MLA, mla.QK_NOPE_HEAD_DIM + mla.QK_ROPE_HEAD_DIM),
        Expect(k.VALUE_LENGTH_MLA, mla.V_HEAD_DIM),
        Expect(k.SSM_CONV_KERNEL, o.number("linear_attn_config.short_conv_kernel_size")),
        cv.stored_count("kda.head_dim", o.number("linear_attn_config.head_dim")),
        mla.INNER_NORMS,
        cv.normalizes_experts(True),
        cv.fixed(moe_renormalize=True, mla_use_nope=True, use_grouped_topk=True),
        cv.unused(r"linear_.* layer_types"),
    ),
)

# K3's blocks weigh the outputs of earlier ones, and its experts work in a narrower space.
_ATTN_RES_BLOCK_SIZE = Key("attn_res.block_size", required=True)
_ACTIVATION_SITU_BETA = k.real("activation.situ_beta").needed()
_EXPERT_LATENT_LENGTH = Key("expert_latent_length", default=0)
_INNER = _EXPERT_LATENT_LENGTH.otherwise(k.EMBEDDING_LENGTH)
_LOW_RANK = Has("attn_q_a_norm.weight")
_K3_BLOCK = p.group(
    p.NORMS,
    p.when(_ATTN_RES_BLOCK_SIZE > 0, p.norm("attn_res_score"), p.norm("ffn_res_score")),
    kda.mixer(
        p.group(
            kda.SPLIT_PROJECTIONS,
            kda.low_rank("ssm_f"),
            p.matrix("ssm_g", k.EMBEDDING_LENGTH, kda.INNER),
            p.values("ssm_a", k.HEAD_COUNT),
        ),
        p.group(
            p.when(_LOW_RANK, mla.LOW_RANK_QUERY),
            p.when(~_LOW_RANK, mla.PLAIN_QUERY),
            _KEY_VALUES,
            p.optional(
                p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT * mla.VALUE_HEAD_SIZE)
            ),
        ),
    ),
    experts.after_dense(
        p.ROUTER,
        experts.SELECTION_BIAS,
        p.linear("ffn_gate_exps", _INNER, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_up_exps", _INNER, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, _INNER, k.EXPERT_COUNT),
        p.when(
            _EXPERT_LATENT_LENGTH > 0,
            p.matrix("ffn_routed_down", k.EMBEDDING_LENGTH, _EXPERT_LATENT_LENGTH),
            p.matrix("ffn_routed_up", _EXPERT_LATENT_LENGTH, k.EMBEDDING_LENGTH),
            p.optional(p.norm("ffn_routed_norm", _EXPERT_LATENT_LENGTH)),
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
        experts.EXPERT_WEIGHTS_NORM,
        kda.GATE_LOWER_BOUND,
        _ACTIVATION_SITU_BETA,
        k.real("activation.situ_linear_beta").needed(),
    ),
    tensors=p.group(
        p.UNTIED_EMBEDDINGS, p.when(_ATTN_RES_BLOCK_SIZE > 0, p.norm("output_res_score"))
    ),
    stacks=p.blocks(_K3_BLOCK),
    cache=replace(kda.CACHE, value_length=k.KV_LORA_RANK),
    new=True,
)

_INDEXES = ~kda.RECURRENT & mla.HAS_INDEXER

KIMI_K31 = KIMI_K3.variant(
    "kimi-k31",
    keys=(*KIMI_K3.keys, *mla.INDEXER_KEYS, k.real(k.LAYER_NORM_EPSILON.name, 1e-5)),
    stacks=p.blocks(_K3_BLOCK, p.when(_INDEXES, mla.INDEXER)),
    constraints=(
        *KIMI_K3.constraints,
        *map(c.positive, (*mla.INDEXER_KEYS, k.Q_LORA_RANK)),
        kda.needs_indexer(mla.HAS_INDEXER),
    ),
    cache=replace(KIMI_K3.cache, stores=(mla.indexer_cache(_INDEXES),)),
    new=True,
)

SPECS = KIMI_LINEAR, KIMI_K3, KIMI_K31
