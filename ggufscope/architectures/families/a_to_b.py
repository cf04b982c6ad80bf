"""Architectures from A to B that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import IntoKey
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import LAYER, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed())

AFMOE = Spec(
    name="afmoe",
    keys=(
        *_KEYS,
        *k.OPTIONAL_SWA_KEYS,
        k.SLIDING_WINDOW.needed(),
        *experts.ROUTING_KEYS,
        k.EXPERT_SHARED_COUNT.needed(),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.norm("post_attention_norm"),
        experts.after_dense(
            experts.ROUTED,
            experts.SELECTION_BIAS,
            p.when(k.EXPERT_SHARED_COUNT > 0, experts.SHARED),
        ),
        p.norm("post_ffw_norm"),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *c.DECODER,
        *c.PARTIAL_ROPE,
        c.positive(k.SLIDING_WINDOW),
        *c.sliding_window(k.HAS_SWA),
    ),
    # Whichever blocks slide, every fourth has no RoPE.
    position=replace(positions.SCALED_SWA, rotates=(LAYER + 1) % 4 > 0),
    cache=caches.SLIDING,
    conversion=cv.conversion(
        cv.routing(cv.SIGMOID),
        cv.SLIDING_WINDOW,
        cv.fixed(mup_enabled=True),
        cv.unused("global_attn_every_n_layers num_(expert|limited)_groups"),
    ),
)

_XIELU = tuple(
    replace(k.real(f"xielu.{name}"), prefixed=False).needed().per_layer()
    for name in ("alpha_n", "alpha_p", "beta", "eps")
)

APERTUS = Spec(
    name="apertus",
    keys=(*k.RMS_KEYS, *_XIELU),
    tensors=p.group(p.UNTIED_EMBEDDINGS, p.ROPE_FACTORS),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.OUTPUT_BIAS,
        p.HEAD_NORMS,
        p.unused(p.bias("attn_q_norm", k.KEY_LENGTH), p.bias("attn_k_norm", k.KEY_LENGTH)),
        p.UNGATED_FFN,
    ),
    constraints=(*c.DECODER, *c.FULL_ROPE, *map(c.scale, _XIELU)),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        tuple(
            IntoKey(rf"\.act_fn\.{name}$", f"xielu.{name}")
            for name in ("alpha_n", "alpha_p", "beta", "eps")
        )
    ),
)

ARCEE = Spec(
    name="arcee",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.SINGLE_ROPE_FACTORS),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.UNGATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(cv.PERMUTED_QK),
)

ARCTIC = Spec(
    name="arctic",
    keys=k.RMS_KEYS,
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.gated(k.EMBEDDING_LENGTH),
        p.norm("ffn_norm_exps"),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
)

# llama.cpp tells Baichuan 7B, which has RoPE, from 13B by the number of blocks.
_7B, _13B = (k.MAIN_BLOCK_COUNT.equals(blocks) for blocks in (32, 40))

BAICHUAN = Spec(
    name="baichuan",
    keys=k.RMS_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=replace(positions.NORMAL, rotates=_7B, alibi=choose(_13B, 8, 0)),
    cache=caches.FULL,
)

_TEMPERATURE_SCALE = k.real("attention.temperature_scale", 0.1)

BEAM = Spec(
    name="beam",
    keys=(
        *k.SWA_ARRAY_KEYS,
        k.ROPE_FREQ_BASE_SWA,
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        experts.EXPERT_WEIGHTS_SCALE.needed(),
        experts.EXPERT_WEIGHTS_NORM.needed(),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.SANDWICH_NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.ATTENTION_GATE,
        p.bias("attn_gate", k.HEAD_COUNT),
        experts.after_dense(experts.ROUTED, experts.SELECTION_BIAS),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *c.SWA_DECODER,
        c.swa_pattern_length(k.BLOCK_COUNT),
        Constraint(
            Topic.EXPERTS,
            k.LEADING_DENSE_BLOCK_COUNT <= k.MAIN_BLOCK_COUNT,
            "there cannot be more dense blocks than blocks",
        ),
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
        c.scale(_TEMPERATURE_SCALE),
        Constraint(
            Topic.VALUES, ~_TEMPERATURE_SCALE.equals(0), f"{_TEMPERATURE_SCALE.name} cannot be 0"
        ),
        c.positive(Key("attention.temperature_length", default=2048)),
    ),
    position=positions.swa_rope(k.IS_SWA),
    cache=caches.Caching(sliding=k.IS_SWA),
    new=True,
)

BITNET = Spec(
    name="bitnet",
    keys=k.RMS_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_q", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.linear("attn_k", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.norm("attn_sub_norm"),
        p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.norm("ffn_sub_norm", k.FEED_FORWARD_LENGTH),
    ),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)

BLOOM = Spec(
    name="bloom",
    keys=gpt.KEYS,
    tensors=p.group(gpt.TIED_EMBEDDINGS, p.layer_norm("token_embd_norm")),
    stacks=p.blocks(gpt.BLOCK),
    constraints=gpt.CONSTRAINTS,
    position=positions.ALIBI,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.UNPREFIXED,
        cv.QKV_BY_HEAD,
        cv.DEFAULT_FFN_LENGTH,
        cv.unused(".*_fusion offset_alibi skip_bias_add.* seq_length"),
    ),
)

SPECS = AFMOE, APERTUS, ARCEE, ARCTIC, BAICHUAN, BEAM, BITNET, BLOOM
