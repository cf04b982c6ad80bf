"""WavTokenizer's decoder, which turns audio codes into a spectrogram."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import LAYER, VOCABULARY, Formula, Operand
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Stack, Topic

# embedding_length is the width of the output here.
_FEATURES = Key("features_length", required=True)
_POSNET = Key("posnet.embedding_length", required=True)
_POSNET_BLOCKS = Key("posnet.block_count", required=True, maximum=MAX_LAYERS)
_CONVNEXT = Key("convnext.embedding_length", required=True)
_CONVNEXT_BLOCKS = Key("convnext.block_count", required=True, maximum=MAX_LAYERS)
_GROUP_EPSILON = k.real("attention.group_norm_epsilon").needed()
_GROUPS = Key("attention.group_norm_groups", required=True)


def _convolution(role: str, taps: int, inputs: Operand, outputs: Formula) -> p.Tensors:
    return p.matrix(role, taps, inputs, outputs), p.bias(role, 1, outputs)


def _norm(role: str, *dims: Operand) -> p.Tensors:
    return p.values(f"{role}.weight", *dims), p.bias(role, *dims)


def _dense(role: str, inputs: Formula, outputs: Formula) -> p.Tensors:
    return p.matrix(role, inputs, outputs), p.bias(role, outputs)


_ATTENDS, _LAST = LAYER.equals(2), LAYER.equals(5)
_POSNET_BLOCK = p.group(
    p.when(
        ~_ATTENDS & ~_LAST,
        *(_norm(f"norm{n}", 1, _POSNET) for n in (1, 2)),
        *(_convolution(f"conv{n}", 3, _POSNET, _POSNET) for n in (1, 2)),
    ),
    p.when(_ATTENDS | _LAST, _norm("attn_norm", 1, _POSNET)),
    p.when(
        _ATTENDS,
        *(_convolution(f"attn_{r}", 1, _POSNET, _POSNET) for r in ("q", "k", "v", "output")),
    ),
)
_CONVNEXT_BLOCK = p.group(
    _convolution("dw", 7, 1, _CONVNEXT),
    _norm("norm", _CONVNEXT),
    _dense("pw1", _CONVNEXT, k.FEED_FORWARD_LENGTH),
    _dense("pw2", k.FEED_FORWARD_LENGTH, _CONVNEXT),
    p.norm("gamma", _CONVNEXT),
)

WAVTOKENIZER = Spec(
    name="wavtokenizer-dec",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON),
    tensors=p.group(
        p.table("token_embd", _FEATURES, VOCABULARY),
        _convolution("conv1d", 7, _FEATURES, _POSNET),
        _norm("token_embd_norm", _POSNET),
        _norm("output_norm", _CONVNEXT),
        _dense("output", _CONVNEXT, k.EMBEDDING_LENGTH),
    ),
    stacks=(
        Stack("posnet", _POSNET_BLOCKS, _POSNET_BLOCK),
        Stack("convnext", _CONVNEXT_BLOCKS, _CONVNEXT_BLOCK),
        *p.blocks(),  # the optional scales that every architecture may have
    ),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.epsilon(_GROUP_EPSILON),
        c.positive(_GROUPS),
        Constraint(Topic.VALUES, _POSNET.equals(_CONVNEXT), "both stacks must have one width"),
        Constraint(Topic.VALUES, _POSNET_BLOCKS <= 6, "llama.cpp knows only 6 posnet blocks"),
        *(
            Constraint(
                Topic.VALUES, count <= k.BLOCK_COUNT, f"{count.name} cannot exceed block_count"
            )
            for count in (_POSNET_BLOCKS, _CONVNEXT_BLOCKS)
        ),
    ),
    position=positions.NONE,
    cache=caches.NONE,
)

SPECS = (WAVTOKENIZER,)
