"""Architectures from K to L that have no family module, in alphabetical order."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_EXPERTS, MAX_LAYERS
from ggufscope.architectures.components import experts
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import ALWAYS, CURRENT, LAYER, VOCABULARY, Dim, Has, choose
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Constraint, Spec, TensorSpec, Topic

_GROUP_NORM_GROUPS = Key("attention.group_norm_groups", default=1)
_VALUE_EXPERT_COUNT = Key("attention.value_expert_count", default=0)
_VALUE_EXPERT_USED_COUNT = Key("attention.value_expert_used_count", default=0)
_EXPERT_KEYS = (
    k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    k.LEADING_DENSE_BLOCK_COUNT,
    k.EXPERT_SHARED_COUNT,
    k.EXPERT_SHARED_FEED_FORWARD_LENGTH,
    Key("moe_every_n_layers"),
    *experts.ROUTING_KEYS,
)
_ROUTED = (k.EXPERT_COUNT > 0) & ~experts.DENSE
_ROUTED_VALUES = _ROUTED & (_VALUE_EXPERT_COUNT > 0)
_BETAS = positions.YARN_BETA_FAST, positions.YARN_BETA_SLOW
_ATTENTION = p.group(
    p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
    p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
    p.when(~_ROUTED_VALUES, p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH)),
    p.when(
        _ROUTED_VALUES,
        p.matrix("attn_v_gate", k.EMBEDDING_LENGTH, _VALUE_EXPERT_COUNT),
        p.optional(p.bias("attn_v_gate", _VALUE_EXPERT_COUNT)),
        p.matrix("attn_v_exps", k.EMBEDDING_LENGTH, p.VALUE_WIDTH, _VALUE_EXPERT_COUNT),
    ),
    p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
    p.optional(
        p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
        p.reshaped(
            p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
            p.values("attn_k_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT_KV),
        ),
    ),
)

K2_HORIZON = Spec(
    name="k2-horizon",
    keys=(
        *k.RMS_KEYS,
        *_BETAS,
        *(key.only_when(k.EXPERT_COUNT > 0) for key in _EXPERT_KEYS),
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        _ATTENTION,
        p.when(~_ROUTED, p.GATED_FFN),
        p.when(
            _ROUTED,
            experts.ROUTED,
            p.optional(experts.SELECTION_BIAS),
            p.when(
                k.EXPERT_SHARED_COUNT > 0,
                p.gated(
                    k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(experts.SHARED_WIDTH), "_shexp"
                ),
            ),
        ),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROPE,
        *c.only_if(_ROUTED, *experts.ROUTING),
        Constraint(
            Topic.VALUES,
            _GROUP_NORM_GROUPS.otherwise(1).divides(k.EMBEDDING_LENGTH),
            "the embedding must divide evenly into norm groups",
        ),
        Constraint(
            Topic.EXPERTS,
            _VALUE_EXPERT_COUNT <= MAX_EXPERTS,
            f"there can be at most {MAX_EXPERTS:,} value experts",
        ),
        Constraint(
            Topic.EXPERTS,
            _VALUE_EXPERT_USED_COUNT <= _VALUE_EXPERT_COUNT,
            "a token cannot use more value experts than there are",
        ),
        *c.only_if(_VALUE_EXPERT_COUNT > 0, c.positive(_VALUE_EXPERT_USED_COUNT, Topic.EXPERTS)),
        Constraint(
            Topic.EXPERTS,
            experts.EXPERT_GATING_FUNC <= 2,
            "value experts are gated by softmax or sigmoid",
            applies=_ROUTED_VALUES,
        ),
    ),
    position=replace(positions.NEOX, extra_keys=_BETAS),
    cache=caches.FULL,
    new=True,
)
"""K2 Horizon: dense, or with experts that may also give attention its values."""

_KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
_FACTORIZED_WIDTH = Dim("position_embd.weight", 0).otherwise(k.EMBEDDING_LENGTH)

KOKORO = Spec(
    name="kokoro",
    keys=_KEYS,
    tensors=p.group(
        p.EMBEDDING,
        p.table("position_embd", _FACTORIZED_WIDTH, k.CONTEXT_LENGTH),
        p.norm("token_embd_norm", _FACTORIZED_WIDTH),
        p.bias("token_embd_norm", _FACTORIZED_WIDTH),
        p.matrix("token_embd_proj", _FACTORIZED_WIDTH, k.EMBEDDING_LENGTH),
        p.bias("token_embd_proj", k.EMBEDDING_LENGTH),
    ),
    # As in ALBERT, the one stored block runs block_count times.
    stacks=p.blocks(
        p.when(LAYER.equals(0), p.SQUARE_ATTENTION, p.POST_LAYER_NORMS, p.UNGATED_FFN, gpt.BIASES)
    ),
    constraints=(
        *c.ENCODER,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        Constraint(
            Topic.VALUES,
            _FACTORIZED_WIDTH <= k.EMBEDDING_LENGTH,
            "position_embd cannot be wider than the embedding",
        ),
    ),
    position=positions.LEARNED,
    cache=caches.NONE,
    new=True,
)
"""The part of a speech model that llama.cpp loads as a model. The rest is in a projector."""

KOLIBRI1 = Spec(
    name="kolibri1",
    keys=(
        *k.SWA_ARRAY_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.needed(),
        k.EXPERT_SHARED_FEED_FORWARD_LENGTH.needed(),
        experts.EXPERT_WEIGHTS_NORM.needed(),
        experts.EXPERT_GATING_FUNC.needed(),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.SANDWICH_NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        experts.ROUTED,
        experts.SELECTION_BIAS,
        p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH, "_shexp"),
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.GATING_REQUIRED,
        experts.KNOWN_GATING,
        Constraint(
            Topic.EXPERTS, k.EXPERT_SHARED_COUNT.equals(1), "there must be one shared expert"
        ),
        *c.SWA_DECODER,
    ),
    position=replace(positions.swa_rope(k.IS_SWA), sliding_base=k.ROPE_FREQ_BASE),
    cache=caches.Caching(sliding=k.IS_SWA),
    new=True,
)

_ROPE = replace(positions.NEOX, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA)
_LAGUNA_IS_SWA = k.HAS_SWA & caches.periodic(full_first=True)
# A gate is for a head, or for one channel of a head. Only the matrix tells which.
_GATES = choose(Dim("attn_gate.weight", 1).equals(p.QUERY_WIDTH), p.QUERY_WIDTH, k.HEAD_COUNT)

LAGUNA = Spec(
    name="laguna",
    keys=(
        *k.RMS_KEYS,
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.EXPERT_SHARED_COUNT.defaulting_to(1),
        *experts.ROUTING_KEYS,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(k.HAS_SWA),
        k.ROPE_FREQ_BASE_SWA.only_when(k.HAS_SWA),
        positions.YARN_BETA_FAST,
        positions.YARN_BETA_SLOW,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        p.HEAD_NORMS,
        p.linear("attn_gate", k.EMBEDDING_LENGTH, _GATES),
        experts.after_dense(
            experts.ROUTED,
            experts.SELECTION_BIAS,
            p.gated(k.EXPERT_SHARED_FEED_FORWARD_LENGTH.otherwise(experts.SHARED_WIDTH), "_shexp"),
        ),
    ),
    by_block=(k.HEAD_COUNT, k.HEAD_COUNT_KV),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *experts.ROUTING,
        *c.DECODER,
        *c.rope_with_swa(_LAGUNA_IS_SWA),
        *c.sliding_window(k.HAS_SWA, full_first=True),
    ),
    position=replace(
        _ROPE,
        rotates=c.has_rope(_LAGUNA_IS_SWA),
        extra_keys=(positions.YARN_BETA_FAST, positions.YARN_BETA_SLOW),
        sliding_scaling=positions.Scaling.BARE,
        sliding_context=k.CONTEXT_LENGTH,
    ),
    cache=caches.Caching(sliding=_LAGUNA_IS_SWA),
    new=True,
)
"""Laguna, which gates each attention head, and has a head count for each block."""

_LIMITE_IS_SWA = caches.periodic()
_FINAL_LOGIT_SIGMOID_CAPPING = replace(k.real("final_logit_sigmoid_capping"), form=Form.LIST)
# For each block in turn, the indices name the blocks whose inputs it mixes, or hold -1.
_MUDD_TAP_COUNT = Key("mudd.tap_count", default=0)
_MUDD_FEED_FORWARD_LENGTH = Key(
    "mudd.feed_forward_length", required=True, read_when=_MUDD_TAP_COUNT > 0
)
_MUDD_TAP_INDICES = Key(
    "mudd.tap_indices",
    GGUFValueType.INT32,
    default=-1,
    required=True,
    form=Form.LIST,
    read_when=_MUDD_TAP_COUNT > 0,
)
_MIXES = (_MUDD_TAP_COUNT > 0) & (_MUDD_TAP_INDICES.at(LAYER * _MUDD_TAP_COUNT) >= 0)
# Here LAYER is a place in the array, and `_OWNER` the block that it belongs to.
_OWNER = LAYER // _MUDD_TAP_COUNT
_INVALID_TAP = _MIXES.at(_OWNER) & ((_MUDD_TAP_INDICES < 0) | (_MUDD_TAP_INDICES > _OWNER))


def _in_chosen_blocks(tensor: TensorSpec) -> p.Tensors:
    """A tensor that a sound model has in some blocks only. No key says in which."""
    return p.computed_when(Has(tensor.name), p.optional(tensor))


LIMITE = Spec(
    name="limite",
    keys=(
        *k.RMS_KEYS,
        k.ATTENTION_SCALE.needed(),
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4),
        k.real("attention.xsa_epsilon"),
        _MUDD_FEED_FORWARD_LENGTH,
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
            p.matrix("mudd_down", k.EMBEDDING_LENGTH, _MUDD_FEED_FORWARD_LENGTH),
            p.matrix("mudd_up", _MUDD_FEED_FORWARD_LENGTH, 2 * _MUDD_TAP_COUNT),
            p.bias("mudd_up", 2 * _MUDD_TAP_COUNT),
        ),
    ),
    constraints=(
        *c.DECODER,
        *c.sliding_window(ALWAYS),
        c.positive(k.ROPE_DIMENSION_COUNT_SWA, Topic.ROTARY),
        c.scale(k.ATTENTION_SCALE),
        Constraint(
            Topic.VALUES,
            _FINAL_LOGIT_SIGMOID_CAPPING.length <= 3,
            f"{_FINAL_LOGIT_SIGMOID_CAPPING.name} has at most three entries",
        ),
        Constraint(
            Topic.VALUES,
            (k.BLOCK_COUNT * _MUDD_TAP_COUNT <= MAX_LAYERS)
            & (_MUDD_TAP_INDICES.length <= MAX_LAYERS),
            f"the blocks together can have at most {MAX_LAYERS} taps",
        ),
        Constraint(
            Topic.VALUES,
            _INVALID_TAP.summed(k.BLOCK_COUNT * _MUDD_TAP_COUNT).equals(0),
            "each tap of a block must name that block or an earlier one",
            applies=LAYER.equals(0) & (_MUDD_TAP_COUNT > 0),
        ),
    ),
    position=replace(positions.NORMAL, rotates=_LIMITE_IS_SWA, dims=k.ROPE_DIMENSION_COUNT_SWA),
    cache=caches.Caching(sliding=_LIMITE_IS_SWA),
    new=True,
)
"""Limite: no norm weights, value embeddings, and blocks that mix the inputs of earlier ones."""

LLADA = Spec(
    name="llada",
    keys=k.RMS_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.NORMS,
        p.when(CURRENT, p.projections(p.QUERY_WIDTH)),
        p.when(
            ~CURRENT,
            p.linear("attn_q", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
            p.linear("attn_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
            p.linear("attn_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        ),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.unused(p.OUTPUT_BIAS, p.FFN_BIASES),
    ),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.NONE,
    conversion=cv.conversion(cv.PERMUTED_QK, cv.BIDIRECTIONAL, cv.ADDS_BOS, tried=False),
)
"""A diffusion language model. It reads the whole text at each step, so it has no cache."""

LLADA_MOE = Spec(
    name="llada-moe",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.HEAD_NORMS, p.experts(p.EXPERT_WIDTH_OR_SHARE)),
    constraints=(c.HAS_EXPERTS, *c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.NONE,
)
"""A diffusion language model. It reads the whole text at each step, so it has no cache."""

SPECS = K2_HORIZON, KOKORO, KOLIBRI1, LAGUNA, LIMITE, LLADA, LLADA_MOE
