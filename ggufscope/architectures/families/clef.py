"""Clef: Qwen 3.5 with a head that scores the options of a question."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import decision_head, delta_net
from ggufscope.architectures.families import qwen35
from ggufscope.architectures.formula import LAYER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Stack, Topic


def _unused_projection(role: str) -> p.Tensors:
    """A projection to one score, which the Qwen loader accepts and the graph never uses."""
    return p.unused(p.affine(role, k.EMBEDDING_LENGTH, 1))


# Clef's head has blocks of its own: first those in which the options read the prompt, and then
# those in which the questions also read each other.
_DECISION_ROUTING_BLOCK_COUNT = Key(
    "decision.routing_block_count", required=True, maximum=MAX_LAYERS
)
_DECISION_BLOCK_COUNT = Key("decision.block_count", required=True, maximum=MAX_LAYERS)
_DECISION_HEAD_COUNT = Key("decision.head_count", required=True)
_WIDTH, _FEED_FORWARD = (
    decision_head.output_size("decision.proj_memory"),
    decision_head.output_size("dec.blk.0.ffn_up"),
)
_PROJECTED = "memory question option_question global option_context option_lexical"


def _attention(role: str) -> p.Tensors:
    matrices = (p.affine(f"{role}_{part}", _WIDTH, _WIDTH) for part in "qkvo")
    return p.group(p.layer_norm(f"{role}_norm", _WIDTH), *matrices)


_HEAD_BLOCKS = Stack(
    "dec.blk",
    k.derived(
        f"{_DECISION_ROUTING_BLOCK_COUNT.name} + {_DECISION_BLOCK_COUNT.name}",
        _DECISION_ROUTING_BLOCK_COUNT + _DECISION_BLOCK_COUNT,
    ),
    p.group(
        p.when(LAYER < _DECISION_ROUTING_BLOCK_COUNT, p.layer_norm("cross_attn_norm_kv", _WIDTH)),
        p.when(LAYER >= _DECISION_ROUTING_BLOCK_COUNT, _attention("attn")),
        _attention("cross_attn"),
        p.layer_norm("ffn_norm", _WIDTH),
        p.affine("ffn_up", _WIDTH, _FEED_FORWARD),
        p.affine("ffn_down", _FEED_FORWARD, _WIDTH),
    ),
)

CLEF = qwen35.QWEN35.variant(
    "clef",
    new=True,
    keys=(
        *qwen35.QWEN35.keys,
        k.LAYER_NORM_EPSILON,
        _DECISION_ROUTING_BLOCK_COUNT,
        _DECISION_BLOCK_COUNT,
    ),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        _unused_projection("cls.output"),
        p.layer_norm("decision.hidden_norm", k.EMBEDDING_LENGTH),
        *(
            p.layer_norm(f"decision.{of}_norm", _WIDTH)
            for of in ("option_summary", "field", "option")
        ),
        *(p.matrix(f"decision.proj_{of}", k.EMBEDDING_LENGTH, _WIDTH) for of in _PROJECTED.split()),
        p.values("decision.scales", 3),
        p.table("token_types", _WIDTH, decision_head.QUESTION_TYPES),
        p.affine("decision.scorer", 4 * _WIDTH, _WIDTH),
        p.affine("decision.scorer_out", _WIDTH, 1),
    ),
    stacks=(
        *p.blocks(
            p.with_nextn(
                p.norm("attn_norm"),
                p.norm("post_attention_norm"),
                p.when(delta_net.RECURRENT, delta_net.UNMERGED),
                p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
                p.GATED_FFN,
                p.NEXTN_HEAD,
            )
        ),
        _HEAD_BLOCKS,
    ),
    constraints=(
        *c.DECODER,
        *delta_net.UNCACHED_CONSTRAINTS,
        *c.PARTIAL_ROPE,
        c.NEXTN_FITS,
        c.positive(_DECISION_BLOCK_COUNT),
        *c.epsilon(k.LAYER_NORM_EPSILON),
        c.positive(_DECISION_HEAD_COUNT, Topic.HEADS),
        Constraint(
            Topic.HEADS,
            _DECISION_HEAD_COUNT.divides(_WIDTH),
            f"{_DECISION_HEAD_COUNT.name} must divide the width of the decision head",
        ),
    ),
    cache=replace(delta_net.CACHE, cached=False),
    outputs_scores=True,
)

SPECS = (CLEF,)
