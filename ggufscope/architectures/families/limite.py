"""Limite: no norm weights, value embeddings, and blocks that mix the inputs of earlier ones."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY, Has
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, TensorSpec, Topic

_SLIDES = caches.periodic()
_CAP = replace(k.real("final_logit_sigmoid_capping"), form=Form.LIST)

# For each block in turn, the indices name the blocks whose inputs it mixes, or hold -1.
_TAPS = Key("mudd.tap_count", default=0)
_MIXER_WIDTH = Key("mudd.feed_forward_length", required=True, read_when=_TAPS > 0)
_TAPPED = Key(
    "mudd.tap_indices",
    GGUFValueType.INT32,
    default=-1,
    required=True,
    form=Form.LIST,
    read_when=_TAPS > 0,
)
_MIXES = (_TAPS > 0) & (_TAPPED.at(LAYER * _TAPS) >= 0)
# Here LAYER is a place in the array, and `_OWNER` the block that it belongs to.
_OWNER = LAYER // _TAPS
_STRAY = _MIXES.at(_OWNER) & ((_TAPPED < 0) | (_TAPPED > _OWNER))


def _in_chosen_blocks(tensor: TensorSpec) -> p.Tensors:
    """A tensor that a sound model has in some blocks only. No key says in which."""
    return p.computed_when(Has(tensor.name), p.optional(tensor))


LIMITE = Spec(
    name="limite",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.ATTENTION_SCALE.needed(),
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4),
        k.real("attention.xsa_epsilon"),
        _MIXER_WIDTH,
    ),
    tensors=p.group(
        p.EMBEDDING, p.table("value_embd", p.VALUE_WIDTH, VOCABULARY), p.optional(p.OUTPUT)
    ),
    stacks=p.blocks(
        p.ATTENTION,
        p.optional(p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT)),
        _in_chosen_blocks(p.values("attn_xsa_alpha.weight", k.HEAD_COUNT)),
        _in_chosen_blocks(p.matrix("attn_ve_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT_KV)),
        p.values("attn_resid_scale.weight", 1),
        p.values("ffn_resid_scale.weight", 1),
        p.GATED_FFN,
        p.when(
            _MIXES,
            p.matrix("mudd_down", k.EMBEDDING_LENGTH, _MIXER_WIDTH),
            p.matrix("mudd_up", _MIXER_WIDTH, 2 * _TAPS),
            p.bias("mudd_up", 2 * _TAPS),
        ),
    ),
    constraints=(
        *c.DECODER,
        *c.slides(ALWAYS),
        c.positive(k.ROPE_DIMENSION_COUNT_SWA, Topic.ROTARY),
        c.scale(k.ATTENTION_SCALE),
        Constraint(Topic.VALUES, _CAP.length <= 3, f"{_CAP.name} has at most three entries"),
        Constraint(
            Topic.VALUES,
            (k.BLOCK_COUNT * _TAPS <= MAX_LAYERS) & (_TAPPED.length <= MAX_LAYERS),
            f"the blocks together can have at most {MAX_LAYERS} taps",
        ),
        Constraint(
            Topic.VALUES,
            _STRAY.summed(k.BLOCK_COUNT * _TAPS).equals(0),
            "each tap of a block must name that block or an earlier one",
            applies=LAYER.equals(0) & (_TAPS > 0),
        ),
    ),
    position=replace(positions.NORMAL, rotates=_SLIDES, dims=k.ROPE_DIMENSION_COUNT_SWA),
    cache=caches.Caching(sliding=_SLIDES),
    new=True,
)

SPECS = (LIMITE,)
