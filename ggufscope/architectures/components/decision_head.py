"""The head that makes a decision model of an encoder: its last blocks, and a scorer."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import (
    ANY_SIZE,
    CURRENT,
    LAYER,
    Dim,
    Formula,
    Has,
    Operand,
    choose,
)
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

QUESTION_TYPES = 3

DECISION_BLOCK_COUNT = Key("decision.block_count", default=0, read_when=CURRENT)
PRESENT = DECISION_BLOCK_COUNT > 0
IS_HEAD_BLOCK = LAYER >= k.BLOCK_COUNT - DECISION_BLOCK_COUNT

BLOCK = p.group(
    p.layer_norm("attn_norm"),
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
    p.bias("attn_qkv", 3 * k.EMBEDDING_LENGTH),
    p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    p.bias("attn_output", k.EMBEDDING_LENGTH),
    p.layer_norm("ffn_norm"),
    p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.bias("ffn_up", k.FEED_FORWARD_LENGTH),
    p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
    p.bias("ffn_down", k.EMBEDDING_LENGTH),
)


def scorer(outputs: Operand) -> p.Tensors:
    return p.when(
        PRESENT,
        p.values("token_types.weight", k.EMBEDDING_LENGTH, k.TOKEN_TYPE_COUNT),
        p.layer_norm("cls.norm"),
        p.matrix("cls", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
        p.bias("cls", k.EMBEDDING_LENGTH),
        p.matrix("cls.output", k.EMBEDDING_LENGTH, outputs),
        p.bias("cls.output", outputs),
    )


CONSTRAINTS = (
    *c.only_if(IS_HEAD_BLOCK, c.positive(k.HEAD_COUNT_KV, Topic.HEADS)),
    Constraint(
        Topic.VALUES,
        DECISION_BLOCK_COUNT < k.BLOCK_COUNT,
        "block_count includes the decision blocks, so it must be larger",
        applies=PRESENT,
    ),
    Constraint(
        Topic.VALUES,
        k.TOKEN_TYPE_COUNT.equals(QUESTION_TYPES),
        f"a decision model needs {QUESTION_TYPES} token types, one for each type of question",
        applies=PRESENT,
    ),
    Constraint(
        Topic.VALUES,
        ~p.IS_RERANKER,
        "llama.cpp aborts on a decision model with rank pooling",
        applies=PRESENT,
    ),
)


def output_size(role: str) -> Formula:
    """A matrix's output size, which no key gives. Any size if the matrix is absent."""
    name = f"{role}.weight"
    return choose(Has(name, whole=True), Dim(name, 1, whole=True), ANY_SIZE)
