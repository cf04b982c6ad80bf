"""GPT-2, GPT-NeoX, GPT-J and gpt-oss. Other models with layer norms use the parts here."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import (
    Gather,
    Rename,
    Rewrite,
    Step,
    Transpose,
    change,
)
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting import rope
from ggufscope.architectures.formula import ALWAYS, CURRENT, VOCABULARY
from ggufscope.architectures.spec import Spec, unrunnable

KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
CLAMP_KQV = k.real("attention.clamp_kqv")
CONSTRAINTS = (*c.ATTENTION, c.HEADS_FILL_WIDTH, *c.epsilon(k.LAYER_NORM_EPSILON))
TIED_EMBEDDINGS = p.group(p.TIED_EMBEDDINGS, p.bias("output_norm", k.EMBEDDING_LENGTH))
UNTIED_EMBEDDINGS = p.group(p.UNTIED_EMBEDDINGS, p.bias("output_norm", k.EMBEDDING_LENGTH))
POSITIONS = p.table("position_embd", k.EMBEDDING_LENGTH, k.CONTEXT_LENGTH)
_QKV = k.EMBEDDING_LENGTH + 2 * p.VALUE_WIDTH
FUSED_ATTENTION = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, _QKV),
    p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
)
QKV_BIAS = p.bias("attn_qkv", _QKV)
BIASES = p.group(
    p.bias("attn_output", k.EMBEDDING_LENGTH),
    p.bias("ffn_up", k.FEED_FORWARD_LENGTH),
    p.bias("ffn_down", k.EMBEDDING_LENGTH),
)
LAYER_NORMS = p.group(p.layer_norm("attn_norm"), p.layer_norm("ffn_norm"))
BLOCK = p.group(LAYER_NORMS, FUSED_ATTENTION, QKV_BIAS, p.UNGATED_FFN, BIASES)

GPT2 = Spec(
    name="gpt2",
    keys=KEYS,
    tensors=p.group(
        TIED_EMBEDDINGS, POSITIONS, p.when(CURRENT, p.optional(p.bias("output", VOCABULARY)))
    ),
    stacks=p.blocks(BLOCK),
    constraints=CONSTRAINTS,
    position=positions.LEARNED,
    cache=caches.FULL,
    conversion=cv.conversion(
        change(r"\.(c_attn|c_proj|c_fc)\.weight$", Transpose()),
        cv.DEFAULT_FFN_LENGTH,
        cv.unused("summary_.* n_ctx n_special predict_special_tokens"),
    ),
)

GPTNEOX = GPT2.variant(
    "gptneox",
    keys=(*KEYS, k.flag("use_parallel_residual").needed()),
    tensors=UNTIED_EMBEDDINGS,
    constraints=(*CONSTRAINTS, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    conversion=cv.conversion(
        cv.QKV_BY_HEAD,
        cv.PARALLEL_RESIDUAL,
        rope.dimension_count(share=0.25),
        cv.unused("is_decoder"),
    ),
)


def _alternate(suffix: str, axis: int) -> Rewrite:
    def rows(role: str, which: int) -> tuple[str, tuple[Step, ...]]:
        step = Gather(("even rows", "odd rows")[which], (1, 1), None, (which,), axis=axis)
        return f"ffn_{role}_exps.{suffix}", (step,)

    return Rewrite(rf"ffn_gate_up_exps\.{suffix}$", (rows("gate", 0), rows("up", 1)))


_UNPACKED = ~o.SOURCE_PACKED

GPT_OSS = Spec(
    name="gpt-oss",
    keys=(
        *k.RMS_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(2),
        k.ROPE_FREQ_BASE_SWA,
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.norm("attn_norm"),
        p.ATTENTION,
        p.bias("attn_output", k.EMBEDDING_LENGTH),
        p.values("attn_sinks.weight", k.HEAD_COUNT),
        p.norm("post_attention_norm"),
        p.experts(k.EXPERT_FEED_FORWARD_LENGTH),
        p.bias("ffn_gate_inp", k.EXPERT_COUNT),
        p.bias("ffn_gate_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.bias("ffn_up_exps", k.EXPERT_FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
        p.bias("ffn_down_exps", k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
    ),
    constraints=(
        c.HAS_EXPERTS,
        *c.DECODER,
        *c.FULL_ROPE,
        *c.sliding_window(ALWAYS),
        *c.only_if(caches.periodic().at(0), c.FULL_SWA_ROPE),
    ),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
    conversion=cv.conversion(
        Rename(r"\.sinks$", r"\g<0>.weight"),
        Rename(r"down_proj_bias$", "down_proj.bias"),
        Rename(rf"{cv.BLOCK}mlp\.experts\.gate_up_proj_bias$", r"blk.\1.ffn_gate_up_exps.bias"),
        change(f"{cv.GATE_UP_EXPS}|{cv.DOWN_EXPS}", Transpose(), when=_UNPACKED),
        _alternate("weight", -2),
        _alternate("bias", -1),
        cv.SLIDING_WINDOW,
        cv.FULL_WIDTH_EXPERTS,
        cv.fixed(experts_per_token=k.EXPERT_USED_COUNT),
        cv.unused("hidden_act initial_context_length"),
    ),
)

GPTJ = unrunnable("gptj", "it has only the name, and no loader")

SPECS = GPT2, GPTNEOX, GPT_OSS, GPTJ
