"""Architectures from H to J that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Rename
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.families import gpt, mamba
from ggufscope.architectures.formula import CURRENT, LAYER, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

# The file holds a low stack and then a high one. block_count is the number of blocks that a token
# passes through: in each high cycle, the low stack for each low cycle and then the high stack.
_HRM_LAYERS_PER_STACK, _HRM_H_CYCLES, _HRM_L_CYCLES = (
    Key(f"hrm.{name}", required=True) for name in ("layers_per_stack", "h_cycles", "l_cycles")
)
_BLOCK = p.group(p.ATTENTION, p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH), p.GATED_FFN)
# llama.cpp looks for scales under the number of each pass, beside the block that the pass runs.
_STORED = (
    choose(
        (_HRM_L_CYCLES + 1).divides(LAYER // _HRM_LAYERS_PER_STACK + 1), _HRM_LAYERS_PER_STACK, 0
    )
    + LAYER % _HRM_LAYERS_PER_STACK
)

HRM_TEXT = Spec(
    name="hrm_text",
    keys=(*k.RMS_KEYS, k.flag("hrm.prefix_lm")),
    tensors=p.group(
        p.EMBEDDING, p.optional(p.OUTPUT), p.values("hrm.z_l_init", k.EMBEDDING_LENGTH)
    ),
    stacks=p.blocks(
        p.when(LAYER < 2 * _HRM_LAYERS_PER_STACK, *(t for t in _BLOCK if not t.is_scale)),
        *(replace(t, when=t.when.at(_STORED)) for t in _BLOCK if t.is_scale),
    ),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROPE,
        c.scale(k.EMBEDDING_SCALE),
        *map(c.positive, (_HRM_LAYERS_PER_STACK, _HRM_H_CYCLES, _HRM_L_CYCLES)),
        Constraint(
            Topic.VALUES,
            k.MAIN_BLOCK_COUNT.equals(_HRM_LAYERS_PER_STACK * _HRM_H_CYCLES * (_HRM_L_CYCLES + 1)),
            "block_count must be layers_per_stack * h_cycles * (l_cycles + 1)",
        ),
    ),
    position=positions.NEOX,
    cache=caches.Caching(note="Each pass through a stored block counts as a block of its own."),
    new=True,
)
"""HRM-Text, which runs each block several times for a token."""

INTERNLM2 = Spec(
    name="internlm2",
    keys=k.RMS_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
)

JAIS = Spec(
    name="jais",
    keys=gpt.KEYS,
    tensors=gpt.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        gpt.BLOCK,
        p.linear("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
        p.bias("ffn_gate", k.FEED_FORWARD_LENGTH),
    ),
    constraints=gpt.CONSTRAINTS,
    position=positions.STORED_ALIBI,
    cache=caches.FULL,
)

JAIS2 = Spec(
    name="jais2",
    keys=gpt.KEYS,
    tensors=gpt.TIED_EMBEDDINGS,
    stacks=p.blocks(
        gpt.LAYER_NORMS,
        p.when(CURRENT, p.projections(p.QUERY_WIDTH)),
        *(
            p.when(
                ~CURRENT, p.linear(role, k.EMBEDDING_LENGTH, size), p.bias(role, k.EMBEDDING_LENGTH)
            )
            for role, size in (
                ("attn_q", p.QUERY_WIDTH),
                ("attn_k", p.KEY_WIDTH),
                ("attn_v", p.VALUE_WIDTH),
            )
        ),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.UNGATED_FFN,
        gpt.BIASES,
    ),
    constraints=(*c.ATTENTION, *c.epsilon(k.LAYER_NORM_EPSILON), *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(),
    is_70b=k.BLOCK_COUNT.equals(68),
)

_ROUTED = Has("ffn_gate_inp.weight")

JAMBA = Spec(
    name="jamba",
    keys=mamba.MAMBA_KEYS,
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.when(
            caches.NO_KV_HEADS,
            mamba.MAMBA_MIXER,
            p.norm("ssm_dt_norm", k.SSM_TIME_STEP_RANK),
            p.norm("ssm_b_norm", k.SSM_STATE_SIZE),
            p.norm("ssm_c_norm", k.SSM_STATE_SIZE),
        ),
        p.when(~caches.NO_KV_HEADS, p.SQUARE_ATTENTION),
        p.when(_ROUTED, p.experts(k.FEED_FORWARD_LENGTH)),
        p.when(~_ROUTED, p.GATED_FFN),
    ),
    by_block=(k.HEAD_COUNT_KV,),
    constraints=(
        *mamba.RECURRENT_CONSTRAINTS,
        *mamba.ATTENTION_CONSTRAINTS,
        mamba.both_kinds(),
        c.HEADS_FILL_WIDTH,
        mamba.DOUBLE_WIDTH,
    ),
    position=positions.NONE,
    cache=caches.hybrid(caches.NO_KV_HEADS, caches.MAMBA_STATE),
    conversion=cv.conversion(
        mamba.MAMBA_CONVERSION,
        cv.LAYERS_BY_TYPE,
        Rename(r"\.(moe|feed_forward)\.experts\.", ".mlp.experts."),
        cv.NO_LEADING_SPACE,
        cv.unused("expert_layer_(period|offset)"),
    ),
)
"""Jamba, which mixes Mamba layers with attention."""

SPECS = HRM_TEXT, INTERNLM2, JAIS, JAIS2, JAMBA
