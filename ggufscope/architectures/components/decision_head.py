"""The head that makes a decision model of an encoder: its last blocks, and a scorer."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import CURRENT, LAYER, Operand
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

QUESTION_TYPES = 3

BLOCKS = Key("decision.block_count", default=0, read_when=CURRENT)
PRESENT = BLOCKS > 0
INSIDE = LAYER >= k.BLOCKS - BLOCKS

BLOCK = p.group(
    p.layer_norm("attn_norm"),
    p.linear("attn_qkv", k.WIDTH, 3 * k.WIDTH),
    p.bias("attn_qkv", 3 * k.WIDTH),
    p.linear("attn_output", k.WIDTH, k.WIDTH),
    p.bias("attn_output", k.WIDTH),
    p.layer_norm("ffn_norm"),
    p.linear("ffn_up", k.WIDTH, k.FEED_FORWARD),
    p.bias("ffn_up", k.FEED_FORWARD),
    p.linear("ffn_down", k.FEED_FORWARD, k.WIDTH),
    p.bias("ffn_down", k.WIDTH),
)


def scorer(outputs: Operand) -> p.Tensors:
    return p.when(
        PRESENT,
        p.values("token_types.weight", k.WIDTH, k.TOKEN_TYPES),
        p.layer_norm("cls.norm"),
        p.matrix("cls", k.WIDTH, k.WIDTH),
        p.bias("cls", k.WIDTH),
        p.matrix("cls.output", k.WIDTH, outputs),
        p.bias("cls.output", outputs),
    )


CONSTRAINTS = (
    *c.only_if(INSIDE, c.positive(k.KV_HEADS, Topic.HEADS)),
    Constraint(
        Topic.VALUES,
        BLOCKS < k.BLOCKS,
        "block_count includes the decision blocks, so it must be larger",
        applies=PRESENT,
    ),
    Constraint(
        Topic.VALUES,
        k.TOKEN_TYPES.equals(QUESTION_TYPES),
        f"a decision model needs {QUESTION_TYPES} token types, one for each type of question",
        applies=PRESENT,
    ),
)
