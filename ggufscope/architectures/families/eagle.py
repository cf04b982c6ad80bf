"""EAGLE-3, a draft model for speculative decoding that reads its target's hidden states.

It may share the target's embedding and output matrix. DFlash uses the parts here.
"""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ANY_SIZE, VOCABULARY, Dim, Formula, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use

TARGET_LAYER_COUNT = Key("target_layers", required=True, form=Form.LIST).length
# A draft may predict only some of the tokens, which d2t then lists.
_HAS_D2T = Has("d2t", whole=True)
DRAFT_TOKENS = Dim("d2t", 0, whole=True).otherwise(VOCABULARY)
OUTPUT = p.group(
    p.norm("output_norm"),
    p.unused(p.tensor("d2t", Use.OTHER, ANY_SIZE)),
    p.needed_when(_HAS_D2T, p.matrix("output", k.EMBEDDING_LENGTH, DRAFT_TOKENS)),
)
_TOKEN_IDS = Constraint(
    Topic.VALUES, Has("d2t", "I64", whole=True), "d2t must be stored as I64", applies=_HAS_D2T
)
CONSTRAINTS = (
    *c.COMMON_CONSTRAINTS,
    _TOKEN_IDS,
    *c.HEADS,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROPE,
)


def attention(inputs: Formula) -> p.Tensors:
    """The Q, K and output matrices."""
    return p.group(
        p.linear("attn_q", inputs, p.QUERY_WIDTH),
        p.linear("attn_k", inputs, p.KEY_WIDTH),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    )


_FEATURES = TARGET_LAYER_COUNT * Key("target_hidden_size", required=True)

EAGLE3 = Spec(
    name="eagle3",
    keys=(*k.RMS_KEYS, k.flag("norm_before_residual")),
    tensors=p.group(
        p.optional(p.table("token_embd", k.EMBEDDING_LENGTH, ANY_SIZE)),
        p.matrix("fc", _FEATURES, k.EMBEDDING_LENGTH),
        p.when(k.flag("norm_before_fc"), p.norm("enc.output_norm", _FEATURES)),
        OUTPUT,
        p.SINGLE_ROPE_FACTORS,
    ),
    stacks=p.blocks(
        p.NORMS,
        p.norm("attn_norm_2"),
        attention(2 * k.EMBEDDING_LENGTH),
        p.linear("attn_v", 2 * k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.GATED_FFN,
    ),
    constraints=(
        *CONSTRAINTS,
        c.EQUAL_HEAD_SIZES,
        Constraint(
            Topic.VALUES, TARGET_LAYER_COUNT.equals(3), "target_layers must name three blocks"
        ),
        Constraint(
            Topic.VALUES, k.BLOCK_COUNT.equals(1), "llama.cpp drafts with exactly one block"
        ),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,
    new=True,
)

SPECS = (EAGLE3,)
