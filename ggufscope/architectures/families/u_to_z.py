"""Architectures from U to Z that have no family module, in alphabetical order."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import decision_head, delta_net, experts, mla
from ggufscope.architectures.components import hyper_connections as hc
from ggufscope.architectures.families import deepseek
from ggufscope.architectures.formula import ALWAYS, LAYER, VOCABULARY, Formula, Operand
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Stack, Topic, Use

_KEY_WIDTH = decision_head.output_size("decision.key")

VLLM_DECISION2 = Spec(
    name="vllm-decision2",
    keys=(*k.RMS_KEYS, k.LAYER_NORM_EPSILON),
    tensors=p.group(
        p.TIED_EMBEDDINGS,
        p.RANKING_HEAD,
        p.unused(p.bias("dense_2", 1)),  # llama.cpp also loads the matrix, and aborts on it
        *(p.layer_norm(f"decision.{of}_norm", k.EMBEDDING_LENGTH) for of in ("option", "query")),
        *(
            p.matrix(f"decision.{of}", k.EMBEDDING_LENGTH, _KEY_WIDTH)
            for of in ("key", "query", "query_mlp")
        ),
        p.affine("decision.option_mlp", k.EMBEDDING_LENGTH, _KEY_WIDTH),
        p.matrix("decision.scorer_out", _KEY_WIDTH, 1),
    ),
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE, *c.epsilon(k.LAYER_NORM_EPSILON)),
    position=positions.NEOX,
    cache=caches.FULL,
    outputs_scores=True,
    new=True,
)
"""vLLM Decision 2: Qwen 3 with a head that scores the options of a question."""

# embedding_length is the width of the output here.
_FEATURES_LENGTH = Key("features_length", required=True)
_POSNET_EMBEDDING_LENGTH = Key("posnet.embedding_length", required=True)
_POSNET_BLOCK_COUNT = Key("posnet.block_count", required=True, maximum=MAX_LAYERS)
_CONVNEXT_EMBEDDING_LENGTH = Key("convnext.embedding_length", required=True)
_CONVNEXT_BLOCK_COUNT = Key("convnext.block_count", required=True, maximum=MAX_LAYERS)
_GROUP_NORM_EPSILON = k.real("attention.group_norm_epsilon").needed()
_GROUP_NORM_GROUPS = Key("attention.group_norm_groups", required=True)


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
        *(_norm(f"norm{n}", 1, _POSNET_EMBEDDING_LENGTH) for n in (1, 2)),
        *(
            _convolution(f"conv{n}", 3, _POSNET_EMBEDDING_LENGTH, _POSNET_EMBEDDING_LENGTH)
            for n in (1, 2)
        ),
    ),
    p.when(_ATTENDS | _LAST, _norm("attn_norm", 1, _POSNET_EMBEDDING_LENGTH)),
    p.when(
        _ATTENDS,
        *(
            _convolution(f"attn_{r}", 1, _POSNET_EMBEDDING_LENGTH, _POSNET_EMBEDDING_LENGTH)
            for r in ("q", "k", "v", "output")
        ),
    ),
)
_CONVNEXT_BLOCK = p.group(
    _convolution("dw", 7, 1, _CONVNEXT_EMBEDDING_LENGTH),
    _norm("norm", _CONVNEXT_EMBEDDING_LENGTH),
    _dense("pw1", _CONVNEXT_EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    _dense("pw2", k.FEED_FORWARD_LENGTH, _CONVNEXT_EMBEDDING_LENGTH),
    p.norm("gamma", _CONVNEXT_EMBEDDING_LENGTH),
)

WAVTOKENIZER_DEC = Spec(
    name="wavtokenizer-dec",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON),
    tensors=p.group(
        p.table("token_embd", _FEATURES_LENGTH, VOCABULARY),
        _convolution("conv1d", 7, _FEATURES_LENGTH, _POSNET_EMBEDDING_LENGTH),
        _norm("token_embd_norm", _POSNET_EMBEDDING_LENGTH),
        _norm("output_norm", _CONVNEXT_EMBEDDING_LENGTH),
        _dense("output", _CONVNEXT_EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
    ),
    stacks=(
        Stack("posnet", _POSNET_BLOCK_COUNT, _POSNET_BLOCK),
        Stack("convnext", _CONVNEXT_BLOCK_COUNT, _CONVNEXT_BLOCK),
        *p.blocks(),  # the optional scales that every architecture may have
    ),
    constraints=(
        *c.COMMON_CONSTRAINTS,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.epsilon(_GROUP_NORM_EPSILON),
        c.positive(_GROUP_NORM_GROUPS),
        Constraint(
            Topic.VALUES,
            _POSNET_EMBEDDING_LENGTH.equals(_CONVNEXT_EMBEDDING_LENGTH),
            "both stacks must have one width",
        ),
        Constraint(Topic.VALUES, _POSNET_BLOCK_COUNT <= 6, "llama.cpp knows only 6 posnet blocks"),
        *(
            Constraint(
                Topic.VALUES, count <= k.BLOCK_COUNT, f"{count.name} cannot exceed block_count"
            )
            for count in (_POSNET_BLOCK_COUNT, _CONVNEXT_BLOCK_COUNT)
        ),
    ),
    position=positions.NONE,
    cache=caches.NONE,
)
"""WavTokenizer's decoder, which turns audio codes into a spectrogram."""

XING4_0 = Spec(
    name="xing4_0",
    keys=(
        *k.RMS_KEYS,
        *experts.KEYS,
        *hc.KEYS,
        k.VOCAB_SIZE,
        k.Q_LORA_RANK.needed(),
        k.KV_LORA_RANK.needed(),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.NORMS,
            p.when(~k.IS_NEXTN_LAYER, hc.MIXERS),
            mla.ABSORBED_ATTENTION,
            deepseek.FEED_FORWARD,
            p.NEXTN_HEAD,
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        mla.ONLY_ABSORBED,
        *mla.CONSTRAINTS,
        *hc.CONSTRAINTS,
        c.positive(k.Q_LORA_RANK),
        c.NEXTN_FITS,
    ),
    position=deepseek.POSITION,
    cache=mla.CACHE,
    new=True,
)
"""Xing 4.0, which is DeepSeek V3 with hyper-connections."""

XVERSE = Spec(
    name="xverse",
    keys=k.RMS_KEYS,
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.DECODER, c.HEADS_FILL_WIDTH, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
)

_CHANNELS = p.QUERY_WIDTH + p.KEY_WIDTH
_CONVOLUTIONS = p.group(
    p.values("ssm_conv1d.weight", k.SSM_CONV_KERNEL, _CHANNELS),
    p.bias("ssm_conv1d", _CHANNELS),
    p.matrix(
        "cca_conv_grp",
        k.KEY_LENGTH,
        k.KEY_LENGTH,
        k.HEAD_COUNT + k.HEAD_COUNT_KV,
        k.SSM_CONV_KERNEL,
    ),
    p.bias("cca_conv_grp", _CHANNELS),
    p.values("cca_temp.weight", k.HEAD_COUNT_KV),
)
_ROUTER_HIDDEN_SIZE = Key("router_hidden_size", required=True)
_CHOICES = k.EXPERT_COUNT + 1  # the last is to use no expert
_ROUTER = p.group(
    p.matrix("ffn_gate_inp", k.EMBEDDING_LENGTH, _ROUTER_HIDDEN_SIZE),
    p.bias("ffn_gate_inp", _ROUTER_HIDDEN_SIZE),
    p.computed_when(
        LAYER > 0, p.optional_when(LAYER.equals(0), p.norm("ffn_router_eda", _ROUTER_HIDDEN_SIZE))
    ),
    p.norm("ffn_router_norm", _ROUTER_HIDDEN_SIZE),
    *(p.matrix(f"ffn_router_fc{n}", _ROUTER_HIDDEN_SIZE, _ROUTER_HIDDEN_SIZE) for n in (1, 2)),
    *(p.bias(f"ffn_router_fc{n}", _ROUTER_HIDDEN_SIZE) for n in (1, 2)),
    p.matrix("ffn_router_out", _ROUTER_HIDDEN_SIZE, _CHOICES),
    p.bias("exp_probs_b", _CHOICES),
)

ZAYA1 = Spec(
    name="zaya1",
    keys=(*k.RMS_KEYS, k.EXPERT_FEED_FORWARD_LENGTH.needed()),
    tensors=p.group(p.TIED_EMBEDDINGS, p.layer_norm("res_scale_in")),
    stacks=p.blocks(
        p.NORMS,
        p.ATTENTION,
        _CONVOLUTIONS,
        _ROUTER,
        p.matrix(
            "ffn_gate_up_exps", k.EMBEDDING_LENGTH, 2 * k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
        ),
        p.optional(p.tensor("ffn_gate_up_exps.scale", Use.TABLE, k.EXPERT_COUNT)),
        p.linear("ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
        *(
            p.group(p.norm(f"{layer}_res_scale_hs"), p.layer_norm(f"{layer}_resid_scale"))
            for layer in ("attn", "ffn")
        ),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *c.PARTIAL_ROPE,
        Constraint(Topic.VALUES, k.SSM_CONV_KERNEL.equals(2), "ssm.conv_kernel must be 2"),
        Constraint(Topic.HEADS, k.HEAD_COUNT_KV.equals(2), "there must be 2 key/value heads"),
        Constraint(Topic.EXPERTS, k.EXPERT_USED_COUNT.equals(1), "a token must use 1 expert"),
    ),
    position=positions.NEOX,
    # Beside keys and values: the inputs of both convolutions, and the last token's second value.
    cache=caches.Caching(
        recurrent=ALWAYS, state=caches.convolution(2 * _CHANNELS) + p.VALUE_WIDTH // 2
    ),
    new=True,
)
"""ZAYA1, whose queries and keys pass through convolutions, and whose router is a small network."""

_MOE_LATENT_SIZE = Key("moe_latent_size", required=True)
_INTERVAL = next(key for key in delta_net.KEYS if key.name == k.FULL_ATTENTION_INTERVAL.name)

ZONOS3 = Spec(
    name="zonos3",
    keys=(
        *k.RMS_KEYS,
        *delta_net.KEYS,
        _INTERVAL.needed(),
        k.LEADING_DENSE_BLOCK_COUNT.needed(),
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
    ),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm"), p.norm("output_res_score")),
    stacks=p.blocks(
        p.NORMS,
        p.norm("attn_res_score"),
        p.norm("ffn_res_score"),
        p.when(delta_net.RECURRENT, delta_net.DELTA_NET),
        p.when(
            ~delta_net.RECURRENT,
            p.ATTENTION,
            p.values("attn_q_norm.weight", k.KEY_LENGTH, k.HEAD_COUNT),
            p.linear("attn_gate", k.EMBEDDING_LENGTH, k.HEAD_COUNT),
        ),
        experts.after_dense(
            p.ROUTER,
            experts.SELECTION_BIAS,
            p.matrix("ffn_latent_down", k.EMBEDDING_LENGTH, _MOE_LATENT_SIZE),
            p.linear(
                "ffn_gate_exps", _MOE_LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT
            ),
            p.linear("ffn_up_exps", _MOE_LATENT_SIZE, k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
            p.linear(
                "ffn_down_exps", k.EXPERT_FEED_FORWARD_LENGTH, _MOE_LATENT_SIZE, k.EXPERT_COUNT
            ),
            p.matrix("ffn_latent_up", _MOE_LATENT_SIZE, k.EMBEDDING_LENGTH),
        ),
    ),
    constraints=(
        experts.NEEDED_AFTER_DENSE,
        *c.DECODER,
        *c.PARTIAL_ROPE,
        *delta_net.CONSTRAINTS,
        Constraint(
            Topic.HEADS,
            k.SSM_GROUP_COUNT.equals(k.SSM_TIME_STEP_RANK),
            "ssm.group_count must be ssm.time_step_rank",
        ),
    ),
    position=positions.NORMAL,
    cache=delta_net.CACHE,
    new=True,
)
"""The backbone of ZONOS3, a speech model of gated delta nets, attention and latent experts."""

SPECS = VLLM_DECISION2, WAVTOKENIZER_DEC, XING4_0, XVERSE, ZAYA1, ZONOS3
