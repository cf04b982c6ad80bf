"""Mixtures of experts in which every block attends to the whole context."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import Has
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON)

ARCTIC = Spec(
    name="arctic",
    keys=_KEYS,
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.gated(k.EMBEDDING_LENGTH),
        p.norm("ffn_norm_exps"),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROTATION),
    position=positions.NORMAL,
    cache=caches.FULL,
)

DBRX = ARCTIC.variant(
    "dbrx",
    keys=(*gpt.KEYS, gpt.CLAMP.needed()),
    tensors=p.UNTIED_ENDS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        gpt.FUSED_ATTENTION,
        p.norm("attn_output_norm"),
        p.experts(k.FEED_FORWARD_LENGTH),
    ),
    constraints=(c.HAS_EXPERTS, *gpt.LAYER_NORMED, *c.FULL_ROTATION),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(cv.DBRX, cv.CLAMPED),
)

_GROK_WIDTH = k.EXPERT_FEED_FORWARD_LENGTH.otherwise(k.FEED_FORWARD_LENGTH)
_GROK_CAP = k.real("attn_logit_softcapping", 30.0)
_GROK_SCALES = (
    k.LOGIT_SCALE,
    k.EMBEDDING_SCALE,
    k.real("attention.output_scale"),
    k.FINAL_LOGIT_SOFTCAPPING,
)
_GROK_YARN = (
    positions.BETA_FAST.defaulting_to(8.0),
    positions.BETA_SLOW,
    positions.EXT_FACTOR,
    positions.YARN_ATTN_FACTOR,
)
_OLDER_NORM = Has("layer_output_norm.weight")

GROK = ARCTIC.variant(
    "grok",
    keys=(
        *_KEYS,
        *_GROK_YARN,
        k.real("router_logit_softcapping"),
        Key("attention.temperature_length", default=0),
    ),
    stacks=p.blocks(
        p.NORMS,
        p.SQUARE_ATTENTION,
        p.norm("attn_output_norm"),
        p.experts_with_optional_gate(_GROK_WIDTH),
        # Grok 2 has a dense network beside the experts.
        p.needed_when(
            Has("ffn_up.weight"),
            p.expected(p.linear("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH)),
            gpt.FFN,
        ),
        p.when(_OLDER_NORM, p.norm("layer_output_norm")),
        p.when(~_OLDER_NORM, p.norm("post_ffw_norm")),
    ),
    constraints=(*ARCTIC.constraints, *map(c.scale, (*_GROK_SCALES, _GROK_CAP))),
    position=replace(positions.NEOX, extra_keys=_GROK_YARN),
    cache=caches.Caching(quantizable=False),
)

# Each group of GroveMoE's experts shares a small one more, which the file calls a chunk expert.
_GROUP_SIZE = Key("experts_per_group", required=True)
_GROUP_SCALE = k.real("expert_group_scale").needed()
_CHUNK_WIDTH = Key("expert_chunk_feed_forward_length", default=0).otherwise(k.KEY_LENGTH)
_CHUNKS = k.EXPERT_COUNT // _GROUP_SIZE

GROVEMOE = ARCTIC.variant(
    "grovemoe",
    keys=(*_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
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
        *c.FULL_ROTATION,
        c.positive(_GROUP_SIZE, Topic.EXPERTS),
        Constraint(
            Topic.EXPERTS,
            k.EXPERT_USED_COUNT <= _CHUNKS,
            "a token cannot use more experts than there are groups",
        ),
        c.scale(_GROUP_SCALE),
    ),
    position=positions.NEOX,
)

SPECS = ARCTIC, DBRX, GROK, GROVEMOE
