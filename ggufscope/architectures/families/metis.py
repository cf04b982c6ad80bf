"""Metis 1.6, a Mamba-2 hybrid that runs its blocks several times over for each token.

block_count counts every pass, and each has its own cache. The file holds the blocks of one.
"""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.caches import HEADLESS
from ggufscope.architectures.components import experts
from ggufscope.architectures.components.experts import LATENT_SIZE
from ggufscope.architectures.components.streams import COUNT as STREAMS
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import LAYER, Formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_PASSES = Key("metis.pass_count", required=True)
_MEMORY = Key("metis.memory_length", required=True)
_ROUTE = Key("metis.route_length", required=True)
_RANK = Key("attention.pass_lora_rank", required=True)
_SCAN_EPSILON = k.real("ssm.norm_epsilon").needed()
_LIMIT = k.real("metis.continuation_logit_limit").needed()
_RUN = k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS
_STORED = _RUN // _PASSES


def _repeats(key: Key) -> Formula:
    return key.equals(key.at(LAYER % _STORED))


def _features(role: str, last: str) -> p.Tensors:
    """Sums projections of the state, of what memory gave, of their change, and of the route."""
    return p.group(
        *(p.matrix(f"{role}_{of}", k.EMBEDDING_LENGTH, _ROUTE) for of in ("state", "retr", "diff")),
        p.matrix(f"{role}_{last}", _ROUTE, _ROUTE),
        p.bias(role, _ROUTE),
    )


# A token writes to its own memory after each attention block, and after each pass.
_ENTRIES = _PASSES * ((~HEADLESS).summed(_STORED) + 1)
_DEPTH_MEMORY = p.group(
    p.matrix("depth_mem_state_write", k.EMBEDDING_LENGTH, _MEMORY),
    p.matrix("depth_mem_meta_write", _ROUTE + 3, _MEMORY),
    p.values("depth_mem_entry_bias.weight", _MEMORY, _ENTRIES),
    p.affine("depth_mem_query", k.EMBEDDING_LENGTH, _MEMORY),
    p.affine("depth_mem_key", _MEMORY, _MEMORY),
    p.affine("depth_mem_value", _MEMORY, _MEMORY),
    p.affine("depth_mem_out", _MEMORY, k.EMBEDDING_LENGTH),
    _features("depth_mem_route", "hist"),
    p.values("depth_mem_stream_gate.weight", k.EMBEDDING_LENGTH, STREAMS),
    p.bias("depth_mem_stream_gate", STREAMS),
)
_MIXERS = p.group(
    *(p.matrix(f"hc_{half}_mix", STREAMS, STREAMS, _PASSES) for half in ("attn", "ffn")),
    *(
        p.matrix(f"hc_{half}_{step}", STREAMS, _PASSES)
        for half in ("attn", "ffn")
        for step in ("read", "write")
    ),
)
_QKV_WIDTH = p.QUERY_WIDTH + 2 * p.KEY_WIDTH
_ATTENTION = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, _QKV_WIDTH),
    p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    p.matrix("attn_pass_lora_down", k.EMBEDDING_LENGTH, _RANK),
    p.matrix("attn_pass_lora_up", _RANK, _QKV_WIDTH),
    p.values("attn_pass_gate.weight", _PASSES),
)
_EXPERTS = p.group(
    experts.NARROWING,
    p.affine("ffn_gate_inp", LATENT_SIZE + _ROUTE, k.EXPERT_COUNT),
    experts.SELECTION_BIAS,
    p.table("ffn_exp_embd", _ROUTE, k.EXPERT_COUNT),
    experts.gate_and_up(LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH),
    p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, LATENT_SIZE, k.EXPERT_COUNT),
    p.linear("ffn_gate_shexp", LATENT_SIZE, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_up_shexp", LATENT_SIZE, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, LATENT_SIZE),
)
_BLOCK = p.group(
    p.NORMS, _MIXERS, p.when(HEADLESS, mamba.MAMBA2_MIXER), p.when(~HEADLESS, _ATTENTION), _EXPERTS
)

METIS16 = Spec(
    name="metis16",
    new=True,
    keys=(
        *mamba.MAMBA2_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_FEED_FORWARD_LENGTH.needed(),
    ),
    tensors=p.group(
        p.TIED_ENDS,
        p.values("stream_embd.weight", STREAMS, k.EMBEDDING_LENGTH),
        _DEPTH_MEMORY,
        _features("cont_hidden", "route"),
        p.affine("cont_output", _ROUTE, 1),
    ),
    stacks=p.blocks(
        p.when(LAYER < _STORED, *(t for t in _BLOCK if not t.is_scale)),
        # llama.cpp looks for scales under the number of each pass.
        *(replace(t, when=t.when.at(LAYER % _STORED)) for t in _BLOCK if t.is_scale),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        c.HAS_EXPERTS,
        c.positive(_PASSES),
        Constraint(
            Topic.VALUES,
            _PASSES.divides(_RUN),
            f"block_count counts every pass, so it must be a multiple of {_PASSES.name}",
        ),
        Constraint(
            Topic.HEADS,
            _repeats(k.HEAD_COUNT_KV) & (HEADLESS | _repeats(k.HEAD_COUNT)),
            "each pass must have the same head counts",
            applies=~p.PREDICTS,
        ),
        Constraint(
            Topic.HEADS,
            k.HEAD_COUNT > 0,
            "llama.cpp sizes heads by the first block, so that needs a head count",
            applies=LAYER.equals(0) & HEADLESS,
        ),
        *mamba.STATEFUL,
        *mamba.ATTENDING,
        mamba.both_kinds(),
        *mamba.MAMBA2_CONSTRAINTS,
        *c.epsilon(_SCAN_EPSILON),
        c.positive(_LIMIT, advisory=True),
    ),
    position=positions.NONE,
    cache=replace(
        caches.hybrid(HEADLESS & ~p.PREDICTS, caches.MAMBA2_STATE), note=caches.PASSES_NOTE
    ),
)

SPECS = (METIS16,)
