"""Llama (also Mistral and Mixtral), and the architectures that vary it a little."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.spec import Constraint, Spec, Topic

_BLOCK = p.group(
    p.norm("attn_norm"),
    p.ATTENTION,
    p.optional(p.bias("attn_output", k.WIDTH)),
    p.norm("ffn_norm"),
    p.when(
        k.EXPERTS.equals(0),
        p.GATED_FFN,
        p.optional(
            p.bias("ffn_gate", k.FEED_FORWARD),
            p.bias("ffn_up", k.FEED_FORWARD),
            p.bias("ffn_down", k.WIDTH),
        ),
    ),
    p.when(
        k.EXPERTS > 0,
        p.ROUTER,
        p.optional(p.linear("ffn_gate_exps", k.WIDTH, k.FEED_FORWARD, k.EXPERTS)),
        p.linear("ffn_up_exps", k.WIDTH, k.FEED_FORWARD, k.EXPERTS),
        p.linear("ffn_down_exps", k.FEED_FORWARD, k.WIDTH, k.EXPERTS),
    ),
)

LLAMA = Spec(
    name="llama",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.VOCAB_SIZE),
    tensors=p.group(p.TIED_ENDS, p.ROPE_FACTORS),
    stacks=p.blocks(_BLOCK),
    constraints=(*c.DECODER, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
)

_LOGIT_SCALE = k.real("logit_scale").needed()
_SCALES = k.real("residual_scale"), k.real("embedding_scale"), k.real("attention.scale")

GRANITE = Spec(
    name="granite",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        _LOGIT_SCALE,
        *_SCALES,
        k.SHARED_EXPERT_WIDTH,
        k.ROPE_FINETUNED.defaulting_to(True),
    ),
    tensors=LLAMA.tensors,
    stacks=p.blocks(
        _BLOCK,
        p.when(
            (k.EXPERTS > 0) & (k.SHARED_EXPERT_WIDTH > 0), p.gated(k.SHARED_EXPERT_WIDTH, "_shexp")
        ),
    ),
    constraints=(
        *LLAMA.constraints,
        Constraint(
            Topic.VALUES,
            (_LOGIT_SCALE > 0) | (_LOGIT_SCALE < 0),
            "logits are divided by logit_scale, so it must be a number other than 0",
        ),
        *map(c.scale, _SCALES),
    ),
    # Granite borrows this key as its switch for RoPE.
    position=replace(positions.NORMAL, rotates=k.ROPE_FINETUNED),
    cache=caches.FULL,
)

SPECS = LLAMA, GRANITE
