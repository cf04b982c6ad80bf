"""Falcon, and Falcon-H1, which runs Mamba-2 and attention in parallel."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Expect, Fixed, Gather, Multiply, Unsupported, change
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import gpt, mamba
from ggufscope.architectures.formula import ALWAYS, Has, Operand
from ggufscope.architectures.spec import Spec

_FALCON_KV = o.first(
    o.only_if(o.switch("multi_query") & ~o.first(o.switch("new_decoder_architecture"), False), 1),
    o.number("num_kv_heads", "n_head_kv"),
    k.HEAD_COUNT_KV,
)

FALCON = Spec(
    name="falcon",
    keys=gpt.KEYS,
    tensors=gpt.TIED_EMBEDDINGS,
    stacks=p.blocks(
        p.layer_norm("attn_norm"),
        p.computed_when(Has("attn_norm_2.weight"), p.optional(p.layer_norm("attn_norm_2"))),
        gpt.FUSED_ATTENTION,
        p.UNGATED_FFN,
    ),
    constraints=(*gpt.CONSTRAINTS, *c.FULL_ROPE),
    position=positions.NEOX,
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.DEFAULT_FFN_LENGTH,
        cv.OWN_CONTEXT,
        Expect(k.HEAD_COUNT_KV, _FALCON_KV),
        change(
            r"query_key_value\.",
            Gather("Q, K and V gathered", (cv.QUERY_HEADS // _FALCON_KV, 1, 1), _FALCON_KV),
        ),
        cv.unused("bias num_ln_in_parallel_attn"),
        Fixed(o.only_if(~o.switch("new_decoder_architecture"), o.switch("parallel_attn")), True),
        cv.unused("parallel_attn multi_query num_(kv|key_value)_heads"),
        cv.fixed(apply_residual_connection_post_layernorm=False),
    ),
    falcon_quant_mix=True,
)


def _multipliers(*sizes: Operand) -> list[Multiply]:
    """Multiply consecutive row ranges of these sizes, and then the rest, by ssm_multipliers."""
    steps, start = [], o.first(0)
    for n, size in enumerate((*sizes, None)):
        steps.append(Multiply(o.number(f"ssm_multipliers.{n}"), start, size))
        start += 0 if size is None else size
    return steps


FALCON_H1 = Spec(
    name="falcon-h1",
    keys=mamba.MAMBA2_KEYS,
    tensors=p.group(p.TIED_EMBEDDINGS, p.unused(p.SINGLE_ROPE_FACTORS)),
    stacks=p.blocks(
        p.norm("attn_norm"),
        mamba.MAMBA2_SCAN,
        p.optional(mamba.MAMBA2_NORM),
        p.ATTENTION,
        p.unused(p.OUTPUT_BIAS),
        p.values("ffn_norm", k.EMBEDDING_LENGTH),
        p.GATED_FFN,
        p.FFN_BIASES,
    ),
    constraints=(*c.DECODER, *mamba.MAMBA2_CONSTRAINTS, *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.Caching(recurrent=ALWAYS, state=caches.MAMBA2_STATE),
    conversion=cv.conversion(
        mamba.MAMBA2_CONVERSION,
        *(
            change(rf"\b{tensor}\.", Multiply(o.number(option)))
            for tensor, option in (
                ("gate_proj", "mlp_multipliers.0"),
                ("down_proj", "mlp_multipliers.1"),
                ("k_proj", "key_multiplier"),
                ("[qkv]_proj", "attention_in_multiplier"),
                ("o_proj", "attention_out_multiplier"),
                ("out_proj", "ssm_out_multiplier"),
                ("in_proj", "ssm_in_multiplier"),
                ("lm_head", "lm_head_multiplier"),
                ("embed_tokens", "embedding_multiplier"),
            )
        ),
        change(
            r"\.in_proj\.",
            *_multipliers(
                mamba.D_INNER,
                mamba.D_INNER,
                mamba.N_GROUPS * mamba.D_STATE,
                mamba.N_GROUPS * mamba.D_STATE,
            ),
        ),
        cv.fixed(attention_bias=False, mamba_use_mlp=True),
        Fixed(o.only_if(o.switch("mamba_rms_norm"), o.switch("mamba_norm_before_gate")), False),
        Unsupported(
            "tie_word_embeddings",
            ~Has("output.weight")
            & ~o.number("lm_head_multiplier").equals(o.number("embedding_multiplier")),
            "the converter folds embedding_multiplier into the embedding, which is also the head",
        ),
        cv.unused("mamba_norm_before_gate projectors_bias mlp_expansion_factor"),
    ),
)

SPECS = FALCON, FALCON_H1
