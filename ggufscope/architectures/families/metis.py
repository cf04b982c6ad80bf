"""Metis 1.6, a Mamba-2 hybrid that runs its blocks several times over for each token.

block_count counts every pass, and each has its own cache. The file holds the blocks of one.
"""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.families import mamba
from ggufscope.architectures.formula import LAYER, Formula
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_METIS_PASS_COUNT = Key("metis.pass_count", required=True)
_METIS_ROUTE_LENGTH = Key("metis.route_length", required=True)
_SSM_NORM_EPSILON = k.real("ssm.norm_epsilon").needed()
_METIS_CONTINUATION_LOGIT_LIMIT = k.real("metis.continuation_logit_limit").needed()
_STORED = k.MAIN_BLOCK_COUNT // _METIS_PASS_COUNT


def _repeats(key: Key) -> Formula:
    return key.equals(key.at(LAYER % _STORED))


def _features(role: str, last: str) -> p.Tensors:
    """Sums projections of the state, of what memory gave, of their change, and of the route."""
    return p.group(
        *(
            p.matrix(f"{role}_{of}", k.EMBEDDING_LENGTH, _METIS_ROUTE_LENGTH)
            for of in ("state", "retr", "diff")
        ),
        p.matrix(f"{role}_{last}", _METIS_ROUTE_LENGTH, _METIS_ROUTE_LENGTH),
        p.bias(role, _METIS_ROUTE_LENGTH),
    )


_METIS_MEMORY_LENGTH = Key("metis.memory_length", required=True)
# A token writes to its own memory after each attention block, and after each pass.
_ENTRIES = _METIS_PASS_COUNT * ((~caches.NO_KV_HEADS).summed(_STORED) + 1)
_DEPTH_MEMORY = p.group(
    p.matrix("depth_mem_state_write", k.EMBEDDING_LENGTH, _METIS_MEMORY_LENGTH),
    p.matrix("depth_mem_meta_write", _METIS_ROUTE_LENGTH + 3, _METIS_MEMORY_LENGTH),
    p.values("depth_mem_entry_bias.weight", _METIS_MEMORY_LENGTH, _ENTRIES),
    p.affine("depth_mem_query", k.EMBEDDING_LENGTH, _METIS_MEMORY_LENGTH),
    p.affine("depth_mem_key", _METIS_MEMORY_LENGTH, _METIS_MEMORY_LENGTH),
    p.affine("depth_mem_value", _METIS_MEMORY_LENGTH, _METIS_MEMORY_LENGTH),
    p.affine("depth_mem_out", _METIS_MEMORY_LENGTH, k.EMBEDDING_LENGTH),
    _features("depth_mem_route", "hist"),
    p.values("depth_mem_stream_gate.weight", k.EMBEDDING_LENGTH, hc.COUNT),
    p.bias("depth_mem_stream_gate", hc.COUNT),
)
_MIXERS = p.group(
    *(
        p.matrix(f"hc_{half}_mix", hc.COUNT, hc.COUNT, _METIS_PASS_COUNT)
        for half in ("attn", "ffn")
    ),
    *(
        p.matrix(f"hc_{half}_{step}", hc.COUNT, _METIS_PASS_COUNT)
        for half in ("attn", "ffn")
        for step in ("read", "write")
    ),
)
_PASS_LORA_RANK = Key("attention.pass_lora_rank", required=True)
_QKV_WIDTH = p.QUERY_WIDTH + 2 * p.KEY_WIDTH
_ATTENTION = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, _QKV_WIDTH),
    p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    p.matrix("attn_pass_lora_down", k.EMBEDDING_LENGTH, _PASS_LORA_RANK),
    p.matrix("attn_pass_lora_up", _PASS_LORA_RANK, _QKV_WIDTH),
    p.values("attn_pass_gate.weight", _METIS_PASS_COUNT),
)
_EXPERTS = p.group(
    experts.LATENT_PROJECTIONS,
    p.affine("ffn_gate_inp", experts.MOE_LATENT_SIZE + _METIS_ROUTE_LENGTH, k.EXPERT_COUNT),
    experts.SELECTION_BIAS,
    p.table("ffn_exp_embd", _METIS_ROUTE_LENGTH, k.EXPERT_COUNT),
    experts.gate_and_up(experts.MOE_LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH),
    p.linear(
        "ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, experts.MOE_LATENT_SIZE, k.EXPERT_COUNT
    ),
    p.linear("ffn_gate_shexp", experts.MOE_LATENT_SIZE, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_up_shexp", experts.MOE_LATENT_SIZE, k.EXPERT_SHARED_FEED_FORWARD_LENGTH),
    p.linear("ffn_down_shexp", k.EXPERT_SHARED_FEED_FORWARD_LENGTH, experts.MOE_LATENT_SIZE),
)
_BLOCK = p.group(
    p.NORMS,
    _MIXERS,
    p.when(caches.NO_KV_HEADS, mamba.MAMBA2_MIXER),
    p.when(~caches.NO_KV_HEADS, _ATTENTION),
    _EXPERTS,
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
        p.TIED_EMBEDDINGS,
        p.values("stream_embd.weight", hc.COUNT, k.EMBEDDING_LENGTH),
        _DEPTH_MEMORY,
        _features("cont_hidden", "route"),
        p.affine("cont_output", _METIS_ROUTE_LENGTH, 1),
    ),
    stacks=p.blocks(
        p.when(LAYER < _STORED, *(t for t in _BLOCK if not t.is_scale)),
        # llama.cpp looks for scales under the number of each pass.
        *(replace(t, when=t.when.at(LAYER % _STORED)) for t in _BLOCK if t.is_scale),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV, k.EXPERT_FEED_FORWARD_LENGTH),
    constraints=(
        c.HAS_EXPERTS,
        c.positive(_METIS_PASS_COUNT),
        Constraint(
            Topic.VALUES,
            _METIS_PASS_COUNT.divides(k.MAIN_BLOCK_COUNT),
            f"block_count counts every pass, so it must be a multiple of {_METIS_PASS_COUNT.name}",
        ),
        Constraint(
            Topic.HEADS,
            _repeats(k.HEAD_COUNT_KV) & (caches.NO_KV_HEADS | _repeats(k.HEAD_COUNT)),
            "each pass must have the same head counts",
            applies=~k.IS_NEXTN_LAYER,
        ),
        Constraint(
            Topic.HEADS,
            k.HEAD_COUNT > 0,
            "llama.cpp sizes heads by the first block, so that needs a head count",
            applies=LAYER.equals(0) & caches.NO_KV_HEADS,
        ),
        *mamba.RECURRENT_CONSTRAINTS,
        *mamba.ATTENTION_CONSTRAINTS,
        mamba.both_kinds(),
        *mamba.MAMBA2_CONSTRAINTS,
        *c.epsilon(_SSM_NORM_EPSILON),
        c.positive(_METIS_CONTINUATION_LOGIT_LIMIT, advisory=True),
    ),
    position=positions.NONE,
    cache=replace(
        caches.hybrid(caches.NO_KV_HEADS & ~k.IS_NEXTN_LAYER, caches.MAMBA2_STATE),
        note=caches.PASSES_NOTE,
    ),
)

SPECS = (METIS16,)
