"""DeepSeek V2 and V3, whose attention caches one low-rank vector for each token (MLA)."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import LAYER, VOCABULARY, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

# llama.cpp knows the "lite" models, which have a plain Q matrix, by their size alone.
_LITE = (
    k.BLOCKS.equals(26) | k.BLOCKS.equals(27) | (k.BLOCKS.equals(48) & VOCABULARY.equals(128256))
)
_ABSORBED = caches.ABSORBED
_HEAD_KEY = choose(_ABSORBED, k.KEY_LENGTH_MLA, k.KEY_LENGTH)
_HEAD_VALUE = choose(_ABSORBED, k.VALUE_LENGTH_MLA, k.VALUE_LENGTH)
_UNROTATED = _HEAD_KEY - k.ROPE_DIMS
_FUSED_EXPERTS = Has("ffn_gate_up_exps.weight")
_WEIGHTS_SCALE = k.real("expert_weights_scale")
_GATING = Key("expert_gating_func", default=0)
_TEMPERATURE = k.real("attention.temperature_scale")
_TEMPERATURE_LENGTH = Key("attention.temperature_length", default=0)

_ATTENTION = p.group(
    p.when(
        k.QUERY_RANK > 0,
        p.matrix("attn_q_a", k.WIDTH, k.QUERY_RANK),
        p.norm("attn_q_a_norm", k.QUERY_RANK),
        p.matrix("attn_q_b", k.QUERY_RANK, k.HEADS * _HEAD_KEY),
    ),
    p.when(k.QUERY_RANK.equals(0), p.linear("attn_q", k.WIDTH, k.HEADS * _HEAD_KEY)),
    p.matrix("attn_kv_a_mqa", k.WIDTH, k.KV_RANK + k.ROPE_DIMS),
    p.norm("attn_kv_a_norm", k.KV_RANK),
    p.when(
        _ABSORBED,
        p.matrix("attn_k_b", _UNROTATED, k.KV_RANK, k.HEADS),
        p.matrix("attn_v_b", k.KV_RANK, _HEAD_VALUE, k.HEADS),
    ),
    p.when(~_ABSORBED, p.matrix("attn_kv_b", k.KV_RANK, k.HEADS * (_UNROTATED + _HEAD_VALUE))),
    p.linear("attn_output", k.HEADS * _HEAD_VALUE, k.WIDTH),
)
_EXPERTS = p.group(
    p.ROUTER,
    p.optional(p.bias("exp_probs_b", k.EXPERTS)),
    p.when(_FUSED_EXPERTS, p.matrix("ffn_gate_up_exps", k.WIDTH, 2 * k.EXPERT_WIDTH, k.EXPERTS)),
    p.when(
        ~_FUSED_EXPERTS,
        p.linear("ffn_gate_exps", k.WIDTH, k.EXPERT_WIDTH, k.EXPERTS),
        p.linear("ffn_up_exps", k.WIDTH, k.EXPERT_WIDTH, k.EXPERTS),
    ),
    p.linear("ffn_down_exps", k.EXPERT_WIDTH, k.WIDTH, k.EXPERTS),
    p.gated(k.EXPERT_WIDTH * k.SHARED_EXPERTS, "_shexp"),
)

DEEPSEEK2 = Spec(
    name="deepseek2",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        k.VOCAB_SIZE,
        k.DENSE_BLOCKS,
        k.QUERY_RANK.needed().only_when(~_LITE),
        k.KV_RANK.needed(),
        k.KEY_LENGTH_MLA,
        k.VALUE_LENGTH_MLA,
        k.EXPERT_WIDTH.needed(),
        k.SHARED_EXPERTS.needed(),
        k.ROPE_LOG_MULTIPLIER,
        _WEIGHTS_SCALE,
        _GATING,
        k.flag("expert_weights_norm"),
        _TEMPERATURE,
        _TEMPERATURE_LENGTH,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        _ATTENTION,
        p.norm("ffn_norm"),
        p.when(LAYER < k.DENSE_BLOCKS, p.GATED_FFN),
        p.when(LAYER >= k.DENSE_BLOCKS, _EXPERTS),
    ),
    constraints=(
        Constraint(
            Topic.EXPERTS,
            (k.EXPERTS > 0) | (k.DENSE_BLOCKS >= k.BLOCKS),
            "blocks after the leading dense ones need experts",
        ),
        *c.COMMON_CONSTRAINTS,
        *c.HEADS,
        *c.epsilon(k.RMS_EPSILON),
        c.scale(_WEIGHTS_SCALE),
        Constraint(
            Topic.VALUES,
            _TEMPERATURE.equals(0) | (_TEMPERATURE_LENGTH > 0),
            "a temperature scale needs a temperature length",
        ),
        Constraint(Topic.EXPERTS, _GATING <= 3, "llama.cpp knows gating functions 0 to 3"),
        Constraint(Topic.ROTARY, _UNROTATED > 0, "RoPE must leave part of each head unrotated"),
        *c.PARTIAL_ROTATION,
        Constraint(
            Topic.HEADS,
            choose(_ABSORBED, k.KV_HEADS.equals(1), k.KV_HEADS.equals(k.HEADS)),
            "there must be one key/value head with the *_mla keys, and one for each head without",
        ),
        Constraint(
            Topic.HEADS,
            ~_ABSORBED | k.KEY_LENGTH.equals(k.KV_RANK + k.ROPE_DIMS),
            "attention.key_length must be attention.kv_lora_rank plus rope.dimension_count",
        ),
    ),
    position=replace(positions.LATENT, log_multiplier_unit=0.1, cancels_magnitude=True),
    cache=caches.Caching(latent=_ABSORBED),
)

SPECS = (DEEPSEEK2,)
