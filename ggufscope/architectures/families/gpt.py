"""GPT-2 and gpt-oss."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ALWAYS
from ggufscope.architectures.spec import Spec, unrunnable

_QKV = k.WIDTH + 2 * p.VALUE_WIDTH

GPT2 = Spec(
    name="gpt2",
    keys=(*k.COMMON_KEYS, k.EPSILON),
    tensors=p.group(
        p.TIED_ENDS, p.bias("output_norm", k.WIDTH), p.table("position_embd", k.WIDTH, k.CONTEXT)
    ),
    stacks=p.blocks(
        p.layer_norm("attn_norm"),
        p.linear("attn_qkv", k.WIDTH, _QKV),
        p.bias("attn_qkv", _QKV),
        p.linear("attn_output", k.WIDTH, k.WIDTH),
        p.bias("attn_output", k.WIDTH),
        p.layer_norm("ffn_norm"),
        p.linear("ffn_up", k.WIDTH, k.FEED_FORWARD),
        p.bias("ffn_up", k.FEED_FORWARD),
        p.linear("ffn_down", k.FEED_FORWARD, k.WIDTH),
        p.bias("ffn_down", k.WIDTH),
    ),
    constraints=(*c.ATTENDS, c.HEADS_FILL_WIDTH, *c.epsilon(k.EPSILON)),
    position=positions.LEARNED,
    cache=caches.FULL,
)

GPT_OSS = Spec(
    name="gpt-oss",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        k.EXPERT_WIDTH.needed(),
        k.WINDOW.needed(),
        k.WINDOW_PERIOD.defaulting_to(2),
        k.ROPE_BASE_SWA,
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.ATTENTION,
        p.bias("attn_output", k.WIDTH),
        p.values("attn_sinks.weight", k.HEADS),
        p.norm("post_attention_norm"),
        p.experts(k.EXPERT_WIDTH),
        p.bias("ffn_gate_inp", k.EXPERTS),
        p.bias("ffn_gate_exps", k.EXPERT_WIDTH, k.EXPERTS),
        p.bias("ffn_up_exps", k.EXPERT_WIDTH, k.EXPERTS),
        p.bias("ffn_down_exps", k.WIDTH, k.EXPERTS),
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, *c.FULL_ROTATION, *c.slides(ALWAYS)),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
)

GPTJ = unrunnable("gptj", "it has only the name, and no loader")

SPECS = GPT2, GPT_OSS, GPTJ
