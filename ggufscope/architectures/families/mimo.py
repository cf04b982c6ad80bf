"""MiMo V2, a mixture of experts with sliding-window blocks. Step 3.5 uses the parts here."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.formula import ALWAYS, CURRENT, Formula, Has
from ggufscope.architectures.spec import Spec

_KEYS = (*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed())


def optionally_gated(used: Formula, width: Formula, suffix: str = "") -> p.Tensors:
    """A gated network that llama.cpp runs without its gate, and passes over if it is absent."""
    gate, up, down = (Has(f"ffn_{role}{suffix}.weight") for role in ("gate", "up", "down"))
    return p.group(
        p.computed_when(used, p.expected(p.linear(f"ffn_gate{suffix}", k.EMBEDDING_LENGTH, width))),
        p.needed_when(
            used & (gate | up | down), p.linear(f"ffn_up{suffix}", k.EMBEDDING_LENGTH, width)
        ),
        p.needed_when(
            used & (gate | up | down), p.linear(f"ffn_down{suffix}", width, k.EMBEDDING_LENGTH)
        ),
    )


# In the next two, a block has experts if it has a router.
IS_MAIN_BLOCK = ~k.IS_NEXTN_LAYER & ~p.nextn_only()
IS_MOE = IS_MAIN_BLOCK & Has("ffn_gate_inp.weight")
_HAS_EXPERTS = Has("ffn_gate_inp.weight") | Has("ffn_up_exps.weight")
DENSE_OR_ROUTED = p.group(
    optionally_gated(IS_MAIN_BLOCK & ~_HAS_EXPERTS, k.FEED_FORWARD_LENGTH),
    p.computed_when(IS_MAIN_BLOCK & _HAS_EXPERTS, p.expected(p.ROUTER)),
    p.needed_when(
        IS_MOE,
        p.optional(experts.SELECTION_BIAS),
        p.expected(
            p.linear(
                "ffn_gate_exps", k.EMBEDDING_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
            )
        ),
        p.linear("ffn_up_exps", k.EMBEDDING_LENGTH, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
    ),
)
_SINKS = p.optional(p.values("attn_sinks.weight", k.HEAD_COUNT))
SWA_KEYS = (
    k.SLIDING_WINDOW.needed(),
    k.SLIDING_WINDOW_PATTERN_ARRAY.needed(),
    k.ROPE_FREQ_BASE_SWA.defaulting_to(10000.0),
)
PROJECTIONS = p.projections(p.QUERY_WIDTH)
OUTPUT = p.linear("attn_output", k.HEAD_COUNT * k.VALUE_LENGTH, k.EMBEDDING_LENGTH)
_VALUE_SCALE = k.real("attention.value_scale")
_MIMO_HEAD = p.group(*(t if t.required else p.when(CURRENT, t) for t in p.NEXTN_HEAD))
CONSTRAINTS = (
    *c.COMMON_CONSTRAINTS,
    *c.only_if(~k.IS_NEXTN_LAYER, *c.HEADS),
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.PARTIAL_ROPE,
    c.NEXTN_FITS,
    *c.sliding_window(ALWAYS),
)

MIMO2 = Spec(
    name="mimo2",
    keys=(*_KEYS, *SWA_KEYS, k.NEXTN_PREDICT_LAYERS),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.skipped_when(
            k.IS_NEXTN_LAYER,
            # Sliding blocks may have sinks where the others have none.
            p.when(k.IS_SWA, _SINKS),
            p.when(~k.IS_SWA, _SINKS),
            DENSE_OR_ROUTED,
            p.when(k.IS_NEXTN_LAYER, p.optional_when(CURRENT, p.norm("layer_output_norm"))),
        ),
        p.skipped_when(
            k.IS_NEXTN_LAYER & ~CURRENT,
            p.with_nextn(p.NORMS, PROJECTIONS, OUTPUT, _MIMO_HEAD),
        ),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(*CONSTRAINTS, c.scale(_VALUE_SCALE)),
    position=positions.OWN_SLIDING_BASE,
    cache=caches.Caching(sliding=k.IS_SWA),
)

SPECS = (MIMO2,)
