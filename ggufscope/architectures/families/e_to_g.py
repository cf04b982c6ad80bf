"""Architectures from E to G that have no family module, in alphabetical order."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Drop, Rename
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import ALWAYS, LAYER, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_ERNIE_CONVERSION = (
    Rename(r"^ernie\.", "model."),
    Drop(r"^model\.mtp_", "for multi-token prediction"),
)
_ATTENTION = p.group(p.NORMS, p.ATTENTION, p.unused(p.OUTPUT_BIAS))

ERNIE4_5 = Spec(
    name="ernie4_5",
    keys=(*k.RMS_KEYS, k.ROPE_DIMENSION_SECTIONS),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(_ERNIE_CONVERSION),
)

ERNIE4_5_MOE = ERNIE4_5.variant(
    "ernie4_5-moe",
    keys=(
        *ERNIE4_5.keys,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.INTERLEAVE_MOE_LAYER_STEP.needed(),
    ),
    stacks=p.blocks(
        _ATTENTION,
        experts.after_dense(
            p.experts_with_optional_gate(k.EXPERT_FEED_FORWARD_LENGTH),
            p.optional(experts.SELECTION_BIAS),
            p.when(
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH > 0,
                p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
            ),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *ERNIE4_5.constraints,
        c.positive(k.INTERLEAVE_MOE_LAYER_STEP, Topic.EXPERTS),
        Constraint(
            Topic.EXPERTS,
            experts.DENSE | k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1),
            "every block after the leading dense ones has experts, so the step can skip none",
            advisory=True,
        ),
    ),
    conversion=cv.conversion(
        _ERNIE_CONVERSION,
        cv.stored_count("interleave_moe_layer_step", o.number("moe_layer_interval")),
        cv.DENSE_FIRST,
        cv.unused("moe_(layer_end_index|norm_min|capacity|gate|use_aux_free)"),
    ),
)

_BLOCK = p.group(p.NORMS, p.ATTENTION, p.HEAD_NORMS)
_CONSTRAINTS = (*c.DECODER, *c.sliding_window(ALWAYS))
_ROPE_PATTERN = Key("attention.rope_pattern", default=1, required=True, form=Form.LIST)
_COMMON_ROPE = replace(positions.NEOX, rotates=c.has_rope(k.IS_SWA, _ROPE_PATTERN > 0))
_TWO_WIDTHS = replace(
    _COMMON_ROPE,
    sliding_scaling=positions.Scaling.STORED,
    sliding_base=k.ROPE_FREQ_BASE,
    sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
)

FLINT = Spec(
    name="flint",
    keys=(
        *experts.SWA_KEYS,
        *(
            key.needed()
            for key in (
                k.LEADING_DENSE_BLOCK_COUNT,
                k.EXPERT_SHARED_COUNT,
                k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
            )
        ),
        experts.EXPERT_WEIGHTS_NORM.needed(),
        experts.EXPERT_GATING_FUNC.needed(),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        _BLOCK,
        p.values("attn_sinks.weight", k.HEAD_COUNT),
        experts.after_dense(
            experts.ROUTED,
            p.optional(experts.SELECTION_BIAS),
            p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.only_if(~experts.DENSE, experts.GATING_REQUIRED, *experts.ROUTING),
        *_CONSTRAINTS,
        *c.rope_with_swa(k.IS_SWA, _ROPE_PATTERN > 0),
        *c.FULL_ROPE_IN_FIRST_BLOCK,
    ),
    position=replace(
        _COMMON_ROPE,
        instead=(~k.ROPE_DIMENSION_COUNT_SWA.equals(k.ROPE_DIMENSION_COUNT), _TWO_WIDTHS),
    ),
    cache=caches.Caching(sliding=k.IS_SWA),
    new=True,
)

_GROK_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH)
_ATTN_LOGIT_SOFTCAPPING = k.real("attn_logit_softcapping", 30.0)
_GROK_SCALES = (
    k.LOGIT_SCALE,
    k.EMBEDDING_SCALE,
    k.real("attention.output_scale"),
    k.FINAL_LOGIT_SOFTCAPPING,
)
_GROK_YARN = (
    positions.YARN_BETA_FAST.defaulting_to(8.0),
    positions.YARN_BETA_SLOW,
    positions.YARN_EXT_FACTOR,
    positions.YARN_ATTN_FACTOR,
)
_OLDER_NORM = Has("layer_output_norm.weight")

GROK = Spec(
    name="grok",
    keys=(
        *k.RMS_KEYS,
        *_GROK_YARN,
        k.real("router_logit_softcapping"),
        Key("attention.temperature_length", default=0),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.norm("attn_output_norm"),
        p.experts_with_optional_gate(_GROK_WIDTH),
        # Grok 2 has a dense network beside the experts.
        p.needed_when(
            Has("ffn_up.weight"),
            p.expected(p.linear("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH)),
            p.UNGATED_FFN,
        ),
        p.when(_OLDER_NORM, p.norm("layer_output_norm")),
        p.when(~_OLDER_NORM, p.norm("post_ffw_norm")),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROPE,
        *map(c.scale, (*_GROK_SCALES, _ATTN_LOGIT_SOFTCAPPING)),
    ),
    position=replace(positions.NEOX, extra_keys=_GROK_YARN),
    cache=caches.Caching(quantizable=False),
)

# Each group of GroveMoE's experts shares a small one more, which the file calls a chunk expert.
_EXPERTS_PER_GROUP = Key("experts_per_group", required=True)
_EXPERT_GROUP_SCALE = k.real("expert_group_scale").needed()
_CHUNK_WIDTH = Key("expert_chunk_feed_forward_length", default=0).otherwise(k.KEY_LENGTH)
_CHUNKS = k.EXPERT_COUNT // _EXPERTS_PER_GROUP

GROVEMOE = Spec(
    name="grovemoe",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.experts(p.EXPERT_WIDTH_OR_SHARE),
        p.matrix("ffn_gate_chexps", k.EMBEDDING_LENGTH, _CHUNK_WIDTH, _CHUNKS),
        p.matrix("ffn_up_chexps", k.EMBEDDING_LENGTH, _CHUNK_WIDTH, _CHUNKS),
        p.matrix("ffn_down_chexps", _CHUNK_WIDTH, k.EMBEDDING_LENGTH, _CHUNKS),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *c.FULL_ROPE,
        c.positive(_EXPERTS_PER_GROUP, Topic.EXPERTS),
        Constraint(
            Topic.EXPERTS,
            k.EXPERT_USED_COUNT <= _CHUNKS,
            "a token cannot use more experts than there are groups",
        ),
        c.scale(_EXPERT_GROUP_SCALE),
    ),
    position=positions.NEOX,
    cache=caches.FULL,
)

SPECS = ERNIE4_5, ERNIE4_5_MOE, FLINT, GROK, GROVEMOE
