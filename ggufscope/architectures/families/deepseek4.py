"""DeepSeek V4. Every block slides, and most also attend to a compressed form of all the rest."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures import positions
from ggufscope.architectures.caches import Caching, Store
from ggufscope.architectures.components import experts, latent, streams
from ggufscope.architectures.formula import (
    ALWAYS,
    LAYER,
    VOCABULARY,
    Formula,
    Has,
    choose,
)
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, Topic, Use


def listed(name: str, kind: GGUFValueType = GGUFValueType.UINT32) -> Key:
    return Key(name, kind, default=0, required=True, form=Form.LIST)


HEAD = k.KEY_LENGTH
_INDEX = latent.INDEXER_LENGTH
RATIO = listed("attention.compress_ratios")
GROUPS = Key("attention.output_group_count", required=True)
OUTPUT_RANK = Key("attention.output_lora_rank", required=True)
_HASH_BLOCKS = Key("hash_layer_count", required=True)
_COMPRESSED_BASE = k.real("attention.compress_rope_freq_base").needed()

KEYS = (
    *k.COMMON_KEYS,
    k.LAYER_NORM_RMS_EPSILON,
    k.Q_LORA_RANK.needed(),
    k.SLIDING_WINDOW.needed(),
    k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    k.EXPERT_SHARED_COUNT.needed(),
    *(key.needed() for key in experts.ROUTING_KEYS),
    *experts.CLAMPS,
    experts.CLAMP.needed(),
    *latent.INDEXER_KEYS,
    *streams.KEYS,
    _HASH_BLOCKS,
    _COMPRESSED_BASE,
)
BLOCK = p.group(
    p.NORMS,
    streams.MIXERS,
    p.norm("attn_sinks", k.HEAD_COUNT),
    p.matrix("attn_q_a", k.EMBEDDING_LENGTH, k.Q_LORA_RANK),
    p.norm("attn_q_a_norm", k.Q_LORA_RANK),
    p.matrix("attn_q_b", k.Q_LORA_RANK, p.QUERY_WIDTH),
    p.matrix("attn_kv", k.EMBEDDING_LENGTH, HEAD),
    p.norm("attn_kv_a_norm", HEAD),
    p.reshaped(p.matrix("attn_output_a", p.QUERY_WIDTH // GROUPS, OUTPUT_RANK * GROUPS)),
    p.matrix("attn_output_b", OUTPUT_RANK * GROUPS, k.EMBEDDING_LENGTH),
    experts.ROUTED,
    experts.SHARED,
    p.idle(p.bias("exp_probs_b_vl", k.EXPERT_COUNT)),
)
WHOLE_GROUPS = Constraint(
    Topic.HEADS,
    (GROUPS > 0) & GROUPS.divides(k.HEAD_COUNT),
    "the heads must divide evenly into output groups",
)
CONSTRAINTS = (
    c.HAS_EXPERTS,
    *c.COMMON_CONSTRAINTS,
    *c.HEADS,
    *c.epsilon(k.LAYER_NORM_RMS_EPSILON),
    *c.OPTIONAL_ROTATION,
    c.SAME_SLIDING_HEADS[0],
    *streams.CONSTRAINTS,
    c.scale(experts.WEIGHTS_SCALE),
    c.PREDICTION_FITS,
    *c.only_if(RATIO > 0, c.positive(_COMPRESSED_BASE)),
    c.positive(k.SLIDING_WINDOW, advisory=True),
    Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(1), "there must be one key/value head"),
    WHOLE_GROUPS,
    Constraint(Topic.EXPERTS, experts.GATING.equals(4), "the gating function must be 4"),
    Constraint(
        Topic.VALUES,
        RATIO.length >= k.BLOCK_COUNT,
        "attention.compress_ratios must have an entry for each block",
    ),
)
POSITION = replace(
    positions.NORMAL,
    rotates_last=True,
    unit_magnitude=True,
    base=_COMPRESSED_BASE,
    apart=RATIO.equals(0),
    sliding_scaling=positions.Scaling.BARE,
    sliding_base=k.ROPE_FREQ_BASE,
)
CACHE = Caching(sliding=ALWAYS, latent=ALWAYS, value_length=HEAD)

# At a ratio of 4 the runs of tokens overlap, and an indexer picks among them.
_FINE = RATIO.equals(4)
_OVERLAP = choose(_FINE, 2, 1)
# llama.cpp takes prediction blocks that lack this tensor for ordinary ones.
_PROJECTS = Has("nextn.eh_proj.weight")
_PREDICTION_BLOCKS = k.NEXTN_PREDICT_LAYERS.only_when(_PROJECTS.at(k.BLOCK_COUNT - 1))
_HASHED = "ffn_gate_tid2eid.weight"


def _compressor(role: str, size: Formula) -> p.Tensors:
    return p.group(
        p.matrix(f"{role}_kv", k.EMBEDDING_LENGTH, _OVERLAP * size),
        p.matrix(f"{role}_gate", k.EMBEDDING_LENGTH, _OVERLAP * size),
        p.table(f"{role}_ape", _OVERLAP * size, RATIO),
        p.norm(f"{role}_norm", size),
    )


_WHOLE_TRANSFORMS = Constraint(
    Topic.HEADS, (_INDEX % 64).equals(0), "an indexer's head size must be a multiple of 64"
)

DEEPSEEK4 = Spec(
    name="deepseek4",
    keys=(*KEYS, _PREDICTION_BLOCKS),
    tensors=p.group(p.UNTIED_ENDS, streams.HEAD),
    stacks=p.blocks(
        p.with_prediction(
            BLOCK,
            p.when(RATIO > 0, _compressor("attn_compressor", HEAD)),
            p.when(
                _FINE,
                _compressor("indexer_compressor", _INDEX),
                latent.INDEXER_QUERY,
                latent.INDEXER_PROJECTION,
            ),
            # The first blocks choose experts by the token alone.
            p.when(
                LAYER < _HASH_BLOCKS,
                p.tensor(_HASHED, Use.OTHER, k.EXPERT_USED_COUNT, VOCABULARY),
            ),
            p.when(LAYER >= _HASH_BLOCKS, experts.SELECTION_BIAS),
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *CONSTRAINTS,
        c.EQUAL_HEAD_SIZES,
        c.SAME_SLIDING_HEADS[1],
        Constraint(
            Topic.VALUES,
            k.NEXTN_PREDICT_LAYERS.equals(0) | _PROJECTS.at(k.BLOCK_COUNT - k.NEXTN_PREDICT_LAYERS),
            "nextn.eh_proj.weight must be in each prediction block",
        ),
        Constraint(
            Topic.VALUES,
            (~Has(_HASHED) | Has(_HASHED, "I32")).at(LAYER),
            f"{_HASHED} must be stored as I32",
        ),
        *c.only_if(_FINE, *latent.INDEXER_FITS, _WHOLE_TRANSFORMS),
        Constraint(
            Topic.VALUES,
            RATIO.equals(0) | _FINE | RATIO.equals(128),
            "llama.cpp knows the compression ratios 0, 4 and 128",
        ),
    ),
    position=POSITION,
    cache=replace(
        CACHE,
        prediction_cached=True,
        stores=(
            Store("compressed", HEAD, RATIO > 0, tokens=RATIO),
            Store("indexer", _INDEX, _FINE, tokens=RATIO),
            # The values and scores of the runs that are under way.
            Store(
                "recurrent",
                2 * RATIO * choose(_FINE, 4 * (HEAD + _INDEX), HEAD),
                RATIO > 0,
            ),
        ),
    ),
    new=True,
)

SPECS = (DEEPSEEK4,)
