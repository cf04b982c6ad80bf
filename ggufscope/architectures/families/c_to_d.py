"""Architectures from C to D that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import delta_net, experts
from ggufscope.architectures.conversion import (
    Drop,
    Expect,
    Fixed,
    Gather,
    Rename,
    Reshape,
    Transpose,
    change,
)
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_IMAGE_TOKENS_END = 8196

CHAMELEON = Spec(
    name="chameleon",
    keys=(*k.RMS_KEYS, k.flag("swin_norm")),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.PER_HEAD_NORMS,
        p.optional(
            p.bias("attn_q_norm", k.KEY_LENGTH, k.HEAD_COUNT),
            p.bias("attn_k_norm", k.KEY_LENGTH, k.HEAD_COUNT_KV),
        ),
        p.GATED_FFN,
    ),
    constraints=(
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROPE,
        Constraint(
            Topic.VALUES,
            VOCABULARY >= _IMAGE_TOKENS_END,
            f"llama.cpp masks the image tokens, so there must be {_IMAGE_TOKENS_END:,} or more",
        ),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.PERMUTED_QK,
        Drop(r"^model\.vqmodel\.", "the image tokenizer"),
        change(r"[qk]_norm\.", Gather("rope-permuted", (1,), 2, repeat=o.HEAD_SIZE // 2, axis=1)),
        Expect(k.flag("swin_norm"), o.switch("swin_norm")),
    ),
)

_HAS_SHARED_EXPERT = k.EXPERT_SHARED_COUNT > 0
(_BLOCKS,) = p.blocks(
    p.norm("attn_norm"),
    p.norm("post_attention_norm"),
    p.when(delta_net.RECURRENT, delta_net.UNMERGED),
    p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
    experts.fusable(),
    p.when(
        _HAS_SHARED_EXPERT,
        p.matrix("ffn_gate_inp_shexp", k.EMBEDDING_LENGTH),
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
)

CLOVER_MOE = Spec(
    name="clover_moe",
    new=True,
    keys=(
        *k.RMS_KEYS,
        *delta_net.KEYS,
        delta_net.FULL_ATTENTION_INTERVAL.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.needed(),
        k.EXPERT_SHARED_FEED_FORWARD_LENGTH.needed().only_when(_HAS_SHARED_EXPERT),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=(replace(_BLOCKS, loads=~k.IS_NEXTN_LAYER),),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *delta_net.CONSTRAINTS,
        *c.PARTIAL_ROPE,
    ),
    position=positions.NEOX,
    cache=delta_net.CACHE,
)
"""Clover, a mixture of experts with the gated delta net of Qwen 3.5."""

CODESHELL = Spec(
    name="codeshell",
    keys=gpt.KEYS,
    # Tied the other way round: without an embedding, llama.cpp looks tokens up in the output.
    tensors=p.group(p.optional(p.EMBEDDING), p.layer_norm("output_norm"), p.OUTPUT),
    stacks=p.blocks(gpt.LAYER_NORMS, p.SQUARE_ATTENTION, p.UNGATED_FFN, gpt.BIASES),
    constraints=(*gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
)

COGVLM = Spec(
    name="cogvlm",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.ROPE_FACTORS)),
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * p.QUERY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        # Image tokens go through matrices of their own.
        p.matrix("vis_attn_qkv", k.EMBEDDING_LENGTH, 3 * p.QUERY_WIDTH),
        p.matrix("vis_attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.matrix("vis_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.matrix("vis_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.matrix("vis_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    ),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=replace(positions.NEOX, fixed=True),
    cache=caches.FULL,
)

DBRX = Spec(
    name="dbrx",
    keys=(*gpt.KEYS, gpt.CLAMP_KQV.needed()),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        gpt.FUSED_ATTENTION,
        p.norm("attn_output_norm"),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        Rename(r"\.experts\.mlp\.[wv]\d$", r"\g<0>.weight"),
        change(r"\.experts\.mlp\.", Reshape(o.first(o.NUM_EXPERTS, k.EXPERT_COUNT))),
        change(r"\.experts\.mlp\.w2", Transpose()),
        Expect(k.FEED_FORWARD_LENGTH, o.number("ffn_config.ffn_hidden_size")),
        cv.CLAMP_KQV,
        Fixed(o.word("ffn_config.ffn_act_fn.name"), "silu"),
        cv.unused(r"ffn_config\.(ffn_act_fn|hidden_size)"),
        Expect(k.LAYER_NORM_EPSILON, o.first(1e-5)),
        cv.unused(r"rope\.rope_theta"),
    ),
)

# Each block has sizes of its own. With no heads it lacks attention, with no key/value heads it has
# one matrix in its place, and with no feed-forward length it lacks that network.
_ATTENDS = k.HEAD_COUNT_KV > 0

DECI = Spec(
    name="deci",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.ROPE_FACTORS),
    stacks=p.blocks(
        p.when(_ATTENDS | (k.HEAD_COUNT > 0), p.norm("attn_norm")),
        p.when(_ATTENDS, p.ATTENTION),
        p.when(
            ~_ATTENDS & (k.HEAD_COUNT > 0),
            p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        ),
        p.computed_when(_ATTENDS, p.OUTPUT_BIAS),
        p.when(k.FEED_FORWARD_LENGTH > 0, p.norm("ffn_norm"), p.GATED_FFN),
        p.computed_when(k.FEED_FORWARD_LENGTH > 0, p.FFN_BIASES),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.FEED_FORWARD_LENGTH),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.only_if(_ATTENDS, *c.HEADS),
        c.EQUAL_HEAD_SIZES,
        *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
        *c.FULL_ROPE,
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    is_70b=k.BLOCK_COUNT.equals(80),
)

# Sliding blocks have heads of their own size.
_KEY_LENGTH = choose(k.IS_SWA, k.KEY_LENGTH_SWA, k.KEY_LENGTH)
_VALUE_LENGTH = choose(k.IS_SWA, k.VALUE_LENGTH_SWA, k.VALUE_LENGTH)
_ROPE_PATTERN = Key("attention.rope_pattern", default=1, required=True, form=Form.LIST)
_FLAGGED = _ROPE_PATTERN > 0
_HAS_ROPE = _FLAGGED & (choose(k.IS_SWA, k.ROPE_DIMENSION_COUNT_SWA, k.ROPE_DIMENSION_COUNT) > 0)

DOMYNEDGE = Spec(
    name="domynedge",
    keys=(*k.SWA_ARRAY_KEYS, k.ROPE_DIMENSION_COUNT_SWA.needed()),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.SANDWICH_NORMS,
        p.projections(
            k.HEAD_COUNT * _KEY_LENGTH,
            k.HEAD_COUNT_KV * _KEY_LENGTH,
            k.HEAD_COUNT_KV * _VALUE_LENGTH,
        ),
        p.linear("attn_output", k.HEAD_COUNT * _KEY_LENGTH, k.EMBEDDING_LENGTH),
        p.norm("attn_k_norm", _KEY_LENGTH),
        p.GATED_FFN,
    ),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        *c.DECODER,
        c.sliding_window(ALWAYS)[0],
        c.EQUAL_SWA_HEAD_SIZES,
        *c.only_if(_FLAGGED & k.IS_SWA, c.SWA_ROPE),
        *c.only_if(_FLAGGED & ~k.IS_SWA, *c.OPTIONAL_ROPE),
        Constraint(
            Topic.ROTARY,
            _HAS_ROPE.summed(k.MAIN_BLOCK_COUNT) > 0,
            "llama.cpp aborts unless some block has RoPE",
            applies=LAYER.equals(0),
        ),
    ),
    position=replace(positions.swa_rope(_HAS_ROPE), sliding_base=k.ROPE_FREQ_BASE),
    cache=caches.Caching(sliding=k.IS_SWA),
    new=True,
)

DREAM = Spec(
    name="dream",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.bias("output", VOCABULARY))),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.NONE,
    conversion=cv.conversion(cv.BIDIRECTIONAL),
)
"""A diffusion language model. It reads the whole text at each step, so it has no cache."""

SPECS = CHAMELEON, CLOVER_MOE, CODESHELL, COGVLM, DBRX, DECI, DOMYNEDGE, DREAM
