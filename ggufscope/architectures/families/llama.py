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

OLMO2 = Spec(
    name="olmo2",
    keys=(
        *k.COMMON_KEYS,
        k.RMS_EPSILON,
        k.WINDOW,
        k.WINDOW_PERIOD.defaulting_to(4).only_when(k.WINDOW > 0),
        k.ROPE_BASE_SWA.only_when(k.WINDOW > 0),
    ),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.SQUARE_ATTENTION,
        p.norm("attn_q_norm"),
        p.norm("attn_k_norm", p.KEY_WIDTH),
        p.norm("post_attention_norm"),
        p.GATED_FFN,
        p.norm("post_ffw_norm"),
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION, *c.slides(k.WINDOW > 0)),
    position=replace(
        positions.NEOX, sliding_scaling=positions.Scaling.PLAIN, sliding_base=k.ROPE_BASE
    ),
    cache=caches.SLIDING,
)

PHI3 = Spec(
    name="phi3",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.WINDOW),  # llama.cpp reads the window, then ignores it
    tensors=p.group(p.TIED_ENDS, p.LONG_ROPE_FACTORS),
    stacks=p.blocks(p.norm("attn_norm"), p.SQUARE_ATTENTION, p.norm("ffn_norm"), p.FUSED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.FULL,
)

GLM4 = Spec(
    name="glm4",
    keys=(*k.COMMON_KEYS, k.RMS_EPSILON, k.ROPE_SECTIONS, k.PREDICTION_BLOCKS),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.skipped_when(
            p.PREDICTS,
            p.norm("attn_norm"),
            p.ATTENTION,
            p.norm("post_attention_norm"),
            p.norm("ffn_norm"),
            p.FUSED_FFN,
            p.norm("post_ffw_norm"),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(*c.DECODER, c.PREDICTION_FITS, *c.PARTIAL_ROTATION),
    position=replace(positions.NORMAL, with_sections=positions.Position.MROPE),
    cache=caches.Caching(predicts=p.PREDICTS),
)

SPECS = LLAMA, GRANITE, OLMO2, PHI3, GLM4
