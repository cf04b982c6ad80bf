"""Clef and vLLM Decision 2: Qwen models with a head that scores the options of a question."""

from dataclasses import replace

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import delta_net
from ggufscope.architectures.components.decision_head import QUESTION_TYPES
from ggufscope.architectures.families.qwen import QWEN3
from ggufscope.architectures.families.qwen35 import QWEN35
from ggufscope.architectures.formula import ANY_SIZE, LAYER, Dim, Formula, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Stack, Topic


def _outputs(role: str) -> Formula:
    """A size that only this matrix tells. Without the matrix, no other tensor is blamed."""
    name = f"{role}.weight"
    return choose(Has(name, whole=True), Dim(name, 1, whole=True), ANY_SIZE)


def _unused_projection(role: str) -> p.Tensors:
    """The Qwen loader takes it, for an output that here is one score wide."""
    return p.idle(p.affine(role, k.EMBEDDING_LENGTH, 1))


# Clef's head has blocks of its own: first those in which the options read the prompt, and then
# those in which the questions also read each other.
_ROUTING = Key("decision.routing_block_count", required=True, maximum=MAX_LAYERS)
_JOINT = Key("decision.block_count", required=True, maximum=MAX_LAYERS)
_HEADS = Key("decision.head_count", required=True)
_WIDTH, _FEED_FORWARD = _outputs("decision.proj_memory"), _outputs("dec.blk.0.ffn_up")
_PROJECTED = "memory question option_question global option_context option_lexical"


def _attention(role: str) -> p.Tensors:
    matrices = (p.affine(f"{role}_{part}", _WIDTH, _WIDTH) for part in "qkvo")
    return p.group(p.layer_norm(f"{role}_norm", _WIDTH), *matrices)


_HEAD_BLOCKS = Stack(
    "dec.blk",
    k.derived(f"{_ROUTING.name} + {_JOINT.name}", _ROUTING + _JOINT),
    p.group(
        p.when(LAYER < _ROUTING, p.layer_norm("cross_attn_norm_kv", _WIDTH)),
        p.when(LAYER >= _ROUTING, _attention("attn")),
        _attention("cross_attn"),
        p.layer_norm("ffn_norm", _WIDTH),
        p.affine("ffn_up", _WIDTH, _FEED_FORWARD),
        p.affine("ffn_down", _FEED_FORWARD, _WIDTH),
    ),
)

CLEF = QWEN35.variant(
    "clef",
    new=True,
    keys=(*QWEN35.keys, k.LAYER_NORM_EPSILON, _ROUTING, _JOINT),
    tensors=p.group(
        p.TIED_ENDS,
        _unused_projection("cls.output"),
        p.layer_norm("decision.hidden_norm", k.EMBEDDING_LENGTH),
        *(
            p.layer_norm(f"decision.{of}_norm", _WIDTH)
            for of in ("option_summary", "field", "option")
        ),
        *(p.matrix(f"decision.proj_{of}", k.EMBEDDING_LENGTH, _WIDTH) for of in _PROJECTED.split()),
        p.values("decision.scales", 3),
        p.table("token_types", _WIDTH, QUESTION_TYPES),
        p.affine("decision.scorer", 4 * _WIDTH, _WIDTH),
        p.affine("decision.scorer_out", _WIDTH, 1),
    ),
    stacks=(
        *p.blocks(
            p.with_prediction(
                p.norm("attn_norm"),
                p.norm("post_attention_norm"),
                p.when(delta_net.RECURRENT, delta_net.UNMERGED),
                p.when(~delta_net.RECURRENT, delta_net.GATED_ATTENTION),
                p.GATED_FFN,
                p.PREDICTION_HEAD,
            )
        ),
        _HEAD_BLOCKS,
    ),
    constraints=(
        *c.DECODER,
        *delta_net.UNCACHED_CONSTRAINTS,
        *c.PARTIAL_ROTATION,
        c.PREDICTION_FITS,
        c.positive(_JOINT),
        *c.epsilon(k.LAYER_NORM_EPSILON),
        c.positive(_HEADS, Topic.HEADS),
        Constraint(
            Topic.HEADS,
            _HEADS.divides(_WIDTH),
            f"{_HEADS.name} must divide the width of the decision head",
        ),
    ),
    cache=replace(delta_net.CACHE, cached=False),
)

_KEY_WIDTH = _outputs("decision.key")

VLLM_DECISION2 = QWEN3.variant(
    "vllm-decision2",
    new=True,
    keys=(*QWEN3.keys, k.LAYER_NORM_EPSILON),
    tensors=p.group(
        p.TIED_ENDS,
        p.RANKING_HEAD,
        p.idle(p.bias("dense_2", 1)),  # llama.cpp also loads the matrix, and aborts on it
        *(p.layer_norm(f"decision.{of}_norm", k.EMBEDDING_LENGTH) for of in ("option", "query")),
        *(
            p.matrix(f"decision.{of}", k.EMBEDDING_LENGTH, _KEY_WIDTH)
            for of in ("key", "query", "query_mlp")
        ),
        p.affine("decision.option_mlp", k.EMBEDDING_LENGTH, _KEY_WIDTH),
        p.matrix("decision.scorer_out", _KEY_WIDTH, 1),
    ),
    constraints=(*QWEN3.constraints, *c.epsilon(k.LAYER_NORM_EPSILON)),
)

SPECS = CLEF, VLLM_DECISION2
