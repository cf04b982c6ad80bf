"""BERT and Nomic BERT: encoders with a norm after each sublayer, and no output matrix."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import LABELS, LAYER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_EMBEDDINGS = p.group(
    p.EMBEDDING,
    # llama.cpp adds row 0 as it lies in the file, so this table cannot be quantized.
    p.optional(p.values("token_types.weight", k.WIDTH, k.TOKEN_TYPES)),
    p.layer_norm("token_embd_norm"),
)
_BLOCK = p.group(
    p.SQUARE_ATTENTION,
    p.optional(p.bias("attn_output", k.WIDTH)),
    p.layer_norm("attn_output_norm"),
    p.layer_norm("layer_output_norm"),
)
_FFN = p.group(
    p.linear("ffn_up", k.WIDTH, k.FEED_FORWARD), p.linear("ffn_down", k.FEED_FORWARD, k.WIDTH)
)
_FFN_BIASES = p.bias("ffn_up", k.FEED_FORWARD), p.bias("ffn_down", k.WIDTH)

BERT = Spec(
    name="bert",
    keys=(*k.COMMON_KEYS, k.EPSILON, k.TOKEN_TYPES.needed()),
    tensors=p.group(
        _EMBEDDINGS,
        p.table("position_embd", k.WIDTH, k.CONTEXT),
        p.RANKING_HEAD,
        p.computed_when(
            p.RANKS,
            p.optional(
                p.matrix("cls", k.WIDTH, k.WIDTH),
                p.bias("cls", k.WIDTH),
                p.bias("cls.output", LABELS),
            ),
        ),
    ),
    stacks=p.blocks(_BLOCK, _FFN, p.optional(_FFN_BIASES)),
    constraints=(
        *c.ATTENDS,
        c.HEADS_FILL_WIDTH,
        *c.epsilon(k.EPSILON),
        c.positive(k.TOKEN_TYPES),
        c.KNOWN_POOLING,
    ),
    position=positions.LEARNED,
    cache=caches.NONE,
)

_EXPERT_PERIOD = Key("moe_every_n_layers", default=0)
_SPARSE = (_EXPERT_PERIOD > 0) & (LAYER % _EXPERT_PERIOD).equals(1)

NOMIC_BERT = BERT.variant(
    "nomic-bert",
    keys=(*BERT.keys, _EXPERT_PERIOD),
    tensors=_EMBEDDINGS,
    stacks=p.blocks(
        _BLOCK,
        p.when(~_SPARSE, p.GATED_FFN, p.idle(_FFN_BIASES)),
        p.when(
            _SPARSE,
            p.ROUTER,
            p.linear("ffn_up_exps", k.WIDTH, k.FEED_FORWARD, k.EXPERTS),
            p.linear("ffn_down_exps", k.FEED_FORWARD, k.WIDTH, k.EXPERTS),
        ),
    ),
    constraints=(
        *BERT.constraints,
        *c.PARTIAL_ROTATION,
        Constraint(
            Topic.EXPERTS, (_EXPERT_PERIOD < 2) | (k.EXPERTS > 0), "sparse blocks need experts"
        ),
    ),
    position=positions.NEOX,
)

SPECS = BERT, NOMIC_BERT
