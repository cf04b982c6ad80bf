"""Hunyuan, which is called Hy from version 3 on."""

import math
from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, mla
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.conversion import Expect, Note
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import NEVER, Has, choose, larger
from ggufscope.architectures.spec import Constraint, Spec, Topic

_DYNAMIC_ROPE = o.ROPE_TYPE.equals("dynamic")
_BASE_FACTOR = o.computed(math.pow, o.number("rope.alpha"), o.ratio(o.HEAD_SIZE, o.HEAD_SIZE - 2))
_HUNYUAN_CONVERSION = (
    Note("dynamic", NEVER),  # its scaling is constant, and is folded into the base
    Expect(k.ROPE_FREQ_BASE, o.ROPE_THETA * choose(_DYNAMIC_ROPE, _BASE_FACTOR, 1)),
    Expect(k.CONTEXT_LENGTH, o.only_if(~_DYNAMIC_ROPE, o.MAX_POSITION_EMBEDDINGS)),
    Expect(k.EXPERT_COUNT, o.only_if(o.NUM_EXPERTS > 1, o.NUM_EXPERTS)),
    Expect(k.EXPERT_USED_COUNT, o.only_if(o.NUM_EXPERTS > 1, o.number("moe_topk"))),
    cv.fixed(use_cla=False, use_mla=False, use_rotary_pos_emb=True, norm_type="rms"),
    cv.fixed(add_classification_head=False, attention_head_dim=k.KEY_LENGTH),
    cv.unused("max_position_embeddings"),
    cv.unused("cla_share_factor class_num dense_list pool_type org_vocab_size .*_id"),
)
_CONSTRAINTS = (*c.DECODER, *c.FULL_ROPE)
_ATTENTION = p.group(p.NORMS, p.ATTENTION, p.HEAD_NORMS)

HUNYUAN_DENSE = Spec(
    name="hunyuan-dense",
    keys=(*k.RMS_KEYS, k.ROPE_DIMENSION_SECTIONS),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(_ATTENTION, p.GATED_FFN),
    # The dense models' configs count one expert, which llama.cpp takes for none.
    constraints=(
        *(rule for rule in _CONSTRAINTS if rule.topic is not Topic.EXPERTS),
        *c.only_if(
            k.EXPERT_COUNT > 1, *(rule for rule in _CONSTRAINTS if rule.topic is Topic.EXPERTS)
        ),
    ),
    position=replace(positions.NEOX, extra_keys=(positions.ALPHA,)),
    cache=caches.FULL,
    conversion=cv.conversion(_HUNYUAN_CONVERSION),
)

HUNYUAN_VL = HUNYUAN_DENSE.variant(
    "hunyuan_vl", position=replace(HUNYUAN_DENSE.position, with_sections=positions.Position.MROPE)
)

# llama.cpp requires expert_feed_forward_length, and sizes the experts by feed_forward_length.
HUNYUAN_MOE = HUNYUAN_DENSE.variant(
    "hunyuan-moe",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
    stacks=p.blocks(
        _ATTENTION,
        p.experts(k.FEED_FORWARD_LENGTH),
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH), "_shexp"),
    ),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS),
    position=positions.NEOX,
    conversion=cv.conversion(_HUNYUAN_CONVERSION, tried=False),
)

# No key says which blocks have experts: those with a router do. The loader takes both kinds of
# network in any block.
_ROUTED = Has("ffn_gate_inp.weight")
_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(
    k.FEED_FORWARD_LENGTH // larger(k.EXPERT_USED_COUNT, 1)
)


def _gate_expected(tensors: p.Tensors, gate: str) -> p.Tensors:
    """Without its gate, llama.cpp runs a network as an ungated one."""
    return p.group(*(p.expected(t) if t.name == f"{gate}.weight" else t for t in tensors))


_EXPERTS = p.group(
    _gate_expected(experts.fusable(_WIDTH), "ffn_gate_exps"),
    p.optional(p.values("exp_probs_b", k.EXPERT_COUNT)),
    _gate_expected(
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(_WIDTH), "_shexp"), "ffn_gate_shexp"
    ),
)
# A block with neither kind runs too.
_HAS_DENSE = Has("ffn_gate.weight") | Has("ffn_up.weight") | Has("ffn_down.weight")
_DENSE = p.group(
    p.when(_HAS_DENSE, _gate_expected(p.GATED_FFN, "ffn_gate")),
    p.when(~_HAS_DENSE, p.expected(p.GATED_FFN)),
)

HY_V3 = HUNYUAN_MOE.variant(
    "hy_v3",
    keys=(*HUNYUAN_MOE.keys, *experts.ROUTING_KEYS),
    stacks=p.blocks(
        p.with_nextn(_ATTENTION, p.NEXTN_HEAD),
        p.needed_when(~k.IS_NEXTN_LAYER & ~_ROUTED, _DENSE),
        p.needed_when(~k.IS_NEXTN_LAYER & _ROUTED, _EXPERTS),
    ),
    constraints=(*_CONSTRAINTS, c.NEXTN_FITS, *experts.ROUTING),
    new=True,
)

_SPARSE = mla.INDEXER_TOP_K > 0
_INDEXES = _SPARSE & mla.HAS_INDEXER
_HYPER_CONNECTION_MAGNITUDE = k.real("hyper_connection.magnitude").needed()

HY_V4 = Spec(
    name="hy_v4",
    keys=(
        *k.RMS_KEYS,
        *experts.KEYS,
        experts.SWIGLU_CLAMP_EXP,
        *mla.KEYS,
        k.Q_LORA_RANK.needed(),
        *(replace(key, required=False, default=0) for key in mla.INDEXER_KEYS),
        mla.INDEXER_TYPES.defaulting_to(0).only_when(_SPARSE),
    ),
    tensors=p.group(p.UNTIED_EMBEDDINGS, hc.HEAD),
    stacks=p.blocks(
        p.NORMS,
        *(hc.mixer(role, 2 * hc.COUNT, 2) for role in ("hc_attn", "hc_ffn")),
        mla.ABSORBED_ATTENTION,
        p.norm("attn_sinks", k.HEAD_COUNT),
        p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT * mla.VALUE_HEAD_SIZE),
        p.when(_INDEXES, mla.INDEXER),
        experts.after_dense(experts.ROUTED, p.optional(experts.SELECTION_BIAS), experts.SHARED),
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.GATING_REQUIRED,
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        c.positive(hc.COUNT),
        c.scale(hc.EPSILON),
        c.scale(_HYPER_CONNECTION_MAGNITUDE),
        *c.only_if(
            _SPARSE,
            c.positive(mla.INDEXER_HEAD_COUNT),
            mla.first_has_indexer(),
            Constraint(
                Topic.ROTARY,
                k.ROPE_DIMENSION_COUNT < mla.INDEXER_KEY_LENGTH,
                "RoPE must leave part of an indexer's head unrotated",
            ),
        ),
    ),
    position=replace(positions.NORMAL, rotates_last=True),
    cache=mla.sparse_cache(_INDEXES),
    new=True,
)
"""Hy V4: MLA, with hyper-connections whose residual streams do not mix with each other."""

SPECS = HUNYUAN_DENSE, HUNYUAN_VL, HUNYUAN_MOE, HY_V3, HY_V4
