"""Hunyuan V4: MLA, with hyper-connections whose streams do not mix with each other."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.components import experts, latent, streams
from ggufscope.architectures.spec import Constraint, Spec, Topic

_SPARSE = latent.INDEXER_TOP > 0
_INDEXES = _SPARSE & latent.OWN_INDEXER
_MAGNITUDE = k.real("hyper_connection.magnitude").needed()

HY_V4 = Spec(
    name="hy_v4",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        *experts.KEYS,
        experts.CLAMP,
        *latent.KEYS,
        k.Q_LORA_RANK.needed(),
        *(replace(key, required=False, default=0) for key in latent.INDEXER_KEYS),
        latent.INDEXER_TYPES.defaulting_to(0).only_when(_SPARSE),
    ),
    tensors=p.group(p.UNTIED_ENDS, streams.HEAD),
    stacks=p.blocks(
        p.NORMS,
        *(streams.mixer(role, 2 * streams.COUNT, 2) for role in ("hc_attn", "hc_ffn")),
        latent.ABSORBED_ATTENTION,
        p.norm("attn_sinks", k.HEAD_COUNT),
        p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT * latent.HEAD_VALUE),
        p.when(_INDEXES, latent.INDEXER),
        experts.after_dense(experts.ROUTED, p.optional(experts.SELECTION_BIAS), experts.SHARED),
    ),
    constraints=(
        *experts.CONSTRAINTS,
        experts.STATED_GATING,
        latent.ONLY_ABSORBED,
        *latent.CONSTRAINTS,
        c.positive(streams.COUNT),
        c.scale(streams.EPSILON),
        c.scale(_MAGNITUDE),
        *c.only_if(
            _SPARSE,
            c.positive(latent.INDEXER_HEADS),
            latent.first_indexes(),
            Constraint(
                Topic.ROTARY,
                k.ROPE_DIMENSION_COUNT < latent.INDEXER_LENGTH,
                "RoPE must leave part of an indexer's head unrotated",
            ),
        ),
    ),
    position=replace(positions.NORMAL, rotates_last=True),
    cache=latent.sparse_cache(_INDEXES),
    new=True,
)

SPECS = (HY_V4,)
