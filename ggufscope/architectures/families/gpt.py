"""GPT-2, the models that keep its layer norms, and gpt-oss."""

from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import ALWAYS, CURRENT, VOCABULARY, Has
from ggufscope.architectures.spec import Spec, unrunnable

KEYS = (*k.COMMON_KEYS, k.LAYER_NORM_EPSILON)
CLAMP = k.real("attention.clamp_kqv")
LAYER_NORMED = (*c.ATTENDS, c.HEADS_FILL_WIDTH, *c.epsilon(k.LAYER_NORM_EPSILON))

TIED_ENDS = p.group(p.TIED_ENDS, p.bias("output_norm", k.EMBEDDING_LENGTH))
UNTIED_ENDS = p.group(p.UNTIED_ENDS, p.bias("output_norm", k.EMBEDDING_LENGTH))
POSITIONS = p.table("position_embd", k.EMBEDDING_LENGTH, k.CONTEXT_LENGTH)

_QKV = k.EMBEDDING_LENGTH + 2 * p.VALUE_WIDTH
FUSED_ATTENTION = p.group(
    p.linear("attn_qkv", k.EMBEDDING_LENGTH, _QKV),
    p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
)
QKV_BIAS = p.bias("attn_qkv", _QKV)
FFN = p.group(
    p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
BIASES = p.group(
    p.bias("attn_output", k.EMBEDDING_LENGTH),
    p.bias("ffn_up", k.FEED_FORWARD_LENGTH),
    p.bias("ffn_down", k.EMBEDDING_LENGTH),
)
LAYER_NORMS = p.group(p.layer_norm("attn_norm"), p.layer_norm("ffn_norm"))
BLOCK = p.group(LAYER_NORMS, FUSED_ATTENTION, QKV_BIAS, FFN, BIASES)

GPT2 = Spec(
    name="gpt2",
    keys=KEYS,
    tensors=p.group(
        TIED_ENDS, POSITIONS, p.when(CURRENT, p.optional(p.bias("output", VOCABULARY)))
    ),
    stacks=p.blocks(BLOCK),
    constraints=LAYER_NORMED,
    position=positions.LEARNED,
    cache=caches.FULL,
    conversion=lambda: cv.conversion(cv.CONV1D, cv.FOURFOLD),
)

GPTNEOX = GPT2.variant(
    "gptneox",
    keys=(*KEYS, k.flag("use_parallel_residual").needed()),
    tensors=UNTIED_ENDS,
    constraints=(*LAYER_NORMED, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(cv.QKV_BY_HEAD, cv.PARALLEL, cv.rotating(share=0.25)),
)

STARCODER = GPT2.variant(
    "starcoder",
    tensors=p.group(TIED_ENDS, POSITIONS),
    conversion=lambda: cv.conversion(cv.MULTI_QUERY, cv.FOURFOLD),
)

STARCODER2 = GPT2.variant(
    "starcoder2",
    tensors=TIED_ENDS,
    stacks=p.blocks(LAYER_NORMS, p.SQUARE_ATTENTION, FFN, BIASES),
    constraints=(*LAYER_NORMED, *c.FULL_ROTATION),
    position=positions.NEOX,
    conversion=lambda: cv.conversion(),
)

CODESHELL = STARCODER2.variant(
    "codeshell",
    # Tied the other way round: without an embedding, llama.cpp looks tokens up in the output.
    tensors=p.group(p.optional(p.EMBEDDING), p.layer_norm("output_norm"), p.OUTPUT),
)

FALCON = STARCODER2.variant(
    "falcon",
    stacks=p.blocks(
        p.layer_norm("attn_norm"),
        p.computed_when(Has("attn_norm_2.weight"), p.optional(p.layer_norm("attn_norm_2"))),
        FUSED_ATTENTION,
        FFN,
    ),
    conversion=lambda: cv.conversion(cv.FALCON),
    falcon_mixture=True,
)

JAIS2 = STARCODER2.variant(
    "jais2",
    stacks=p.blocks(
        LAYER_NORMS,
        p.when(CURRENT, p.projections(p.QUERY_WIDTH)),
        *(
            p.when(
                ~CURRENT, p.linear(role, k.EMBEDDING_LENGTH, size), p.bias(role, k.EMBEDDING_LENGTH)
            )
            for role, size in (
                ("attn_q", p.QUERY_WIDTH),
                ("attn_k", p.KEY_WIDTH),
                ("attn_v", p.VALUE_WIDTH),
            )
        ),
        p.linear("attn_output", p.QUERY_WIDTH, k.EMBEDDING_LENGTH),
        FFN,
        BIASES,
    ),
    constraints=(*c.ATTENDS, *c.epsilon(k.LAYER_NORM_EPSILON), *c.FULL_ROTATION),
    conversion=lambda: cv.conversion(),
    is_70b=k.BLOCK_COUNT.equals(68),
)

GPT_OSS = Spec(
    name="gpt-oss",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        k.SLIDING_WINDOW.needed(),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(2),
        k.ROPE_FREQ_BASE_SWA,
    ),
    tensors=p.UNTIED_ENDS,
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
        *c.FULL_ROTATION,
        *c.slides(ALWAYS),
        *c.only_if(caches.periodic().at(0), c.FULL_SLIDING_ROTATION),
    ),
    position=replace(positions.NEOX, sliding_scaling=positions.Scaling.STORED),
    cache=caches.SLIDING,
    conversion=lambda: cv.conversion(cv.GPT_OSS),
)

GPTJ = unrunnable("gptj", "it has only the name, and no loader")

SPECS = GPT2, GPTNEOX, STARCODER, STARCODER2, CODESHELL, FALCON, JAIS2, GPT_OSS, GPTJ
