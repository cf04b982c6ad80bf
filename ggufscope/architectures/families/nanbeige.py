"""Nanbeige and HRM-Text, which run each block several times for a token."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import LAYER, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_LOOPS = Key("num_loops", default=1)
(_STACK,) = p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN)

NANBEIGE = Spec(
    name="nanbeige",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.flag("skip_loop_final_norm")),
    tensors=p.group(p.TIED_ENDS, p.SINGLE_ROPE_FACTORS),
    stacks=(
        replace(_STACK, repeated=(_LOOPS - 1) * k.BLOCK_COUNT, original=LAYER % k.BLOCK_COUNT),
    ),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        c.positive(_LOOPS),
        Constraint(
            Topic.VALUES,
            k.BLOCK_COUNT * _LOOPS <= MAX_LAYERS,
            f"the loops together can run at most {MAX_LAYERS} blocks",
        ),
    ),
    position=positions.NORMAL,
    cache=caches.Caching(passes=_LOOPS, note=caches.PASSES_NOTE),
    new=True,
)

# The file holds a low stack and then a high one. block_count is the number of blocks that a token
# passes through: in each high cycle, the low stack for each low cycle and then the high stack.
_DEPTH, _HIGH_CYCLES, _LOW_CYCLES = (
    Key(f"hrm.{name}", required=True) for name in ("layers_per_stack", "h_cycles", "l_cycles")
)
_BLOCK = p.group(p.ATTENTION, p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH), p.GATED_FFN)
# llama.cpp looks for scales under the number of each pass, beside the block that the pass runs.
_STORED = choose((_LOW_CYCLES + 1).divides(LAYER // _DEPTH + 1), _DEPTH, 0) + LAYER % _DEPTH

HRM_TEXT = Spec(
    name="hrm_text",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON, k.flag("hrm.prefix_lm")),
    tensors=p.group(
        p.EMBEDDING, p.optional(p.OUTPUT), p.values("hrm.z_l_init", k.EMBEDDING_LENGTH)
    ),
    stacks=p.blocks(
        p.when(LAYER < 2 * _DEPTH, *(t for t in _BLOCK if not t.is_scale)),
        *(replace(t, when=t.when.at(_STORED)) for t in _BLOCK if t.is_scale),
    ),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROTATION,
        c.scale(k.EMBEDDING_SCALE),
        *map(c.positive, (_DEPTH, _HIGH_CYCLES, _LOW_CYCLES)),
        Constraint(
            Topic.VALUES,
            (k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS).equals(
                _DEPTH * _HIGH_CYCLES * (_LOW_CYCLES + 1)
            ),
            "block_count must be layers_per_stack * h_cycles * (l_cycles + 1)",
        ),
    ),
    position=positions.NEOX,
    cache=caches.Caching(note="Each pass through a stored block counts as a block of its own."),
    new=True,
)

SPECS = NANBEIGE, HRM_TEXT
