"""Architectures from M to N that have no family module, in alphabetical order."""

import math
from dataclasses import replace

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.components import experts
from ggufscope.architectures.conversion import Expect, Fixed, Unsupported, Unused
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.families import gpt
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, VOCABULARY, Dim, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

MAINCODER = Spec(
    name="maincoder",
    keys=k.RMS_KEYS,
    tensors=p.TIED_EMBEDDINGS,
    stacks=p.blocks(p.NORMS, p.ATTENTION, p.HEAD_NORMS, p.GATED_FFN),
    constraints=(*c.DECODER, *c.FULL_ROPE),
    position=positions.NORMAL,
    cache=caches.FULL,
    conversion=cv.conversion(),
)

_MAPLE_BLOCK = p.group(p.NORMS, p.ATTENTION, p.HEAD_NORMS)
_CONSTRAINTS = (*c.DECODER, *c.sliding_window(ALWAYS))

MAPLE = Spec(
    name="maple",
    new=True,
    keys=(*experts.SWA_KEYS, k.ROPE_FREQ_BASE_SWA, experts.SWIGLU_CLAMP_EXP.needed()),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(_MAPLE_BLOCK, experts.ROUTED),
    constraints=(c.HAS_EXPERTS, *_CONSTRAINTS, *c.rope_with_swa(k.IS_SWA, k.IS_SWA)),
    position=replace(
        positions.NEOX,
        rotates=k.IS_SWA,
        sliding_scaling=positions.Scaling.STORED,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    ),
    cache=caches.Caching(sliding=k.IS_SWA),
)

_ROUTES = k.INTERLEAVE_MOE_LAYER_STEP.divides(LAYER + 1)


def _unless_unused(constraint: Constraint) -> Constraint:
    """A dense block may say that it uses no experts."""
    if constraint.topic is not Topic.EXPERTS:
        return constraint
    return c.only_if(_ROUTES | (k.EXPERT_USED_COUNT > 0), constraint)[0]


MAION_CODER = MAPLE.variant(
    "maion-coder",
    new=True,
    keys=(
        *experts.SWA_KEYS,
        k.INTERLEAVE_MOE_LAYER_STEP.needed(),
        k.ROPE_FREQ_BASE_SWA.only_when(NEVER),
    ),
    stacks=p.blocks(
        _MAPLE_BLOCK,
        p.norm("post_attention_norm"),
        p.norm("post_ffw_norm"),
        p.when(_ROUTES, experts.LATENT_EXPERTS),
        p.when(~_ROUTES, p.GATED_FFN),
    ),
    by_block=(k.EXPERT_FEED_FORWARD_LENGTH,),
    constraints=(
        c.HAS_EXPERTS,
        *(
            c.positive(key)
            for key in (k.INTERLEAVE_MOE_LAYER_STEP, experts.MOE_LATENT_SIZE, k.SLIDING_WINDOW)
        ),
        c.swa_pattern_length(k.BLOCK_COUNT),
        *(_unless_unused(constraint) for constraint in _CONSTRAINTS),
        *c.rope_with_swa(k.IS_SWA, k.IS_SWA),
        *c.FULL_ROPE_IN_FIRST_BLOCK,
    ),
)

MELLUM = Spec(
    name="mellum",
    keys=(
        *k.RMS_KEYS,
        k.EXPERT_FEED_FORWARD_LENGTH.needed(),
        experts.EXPERT_WEIGHTS_NORM.defaulting_to(True),
        experts.EXPERT_GATING_FUNC.defaulting_to(1),
        k.SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(k.HAS_SWA),
        k.ROPE_FREQ_BASE_SWA.only_when(k.HAS_SWA),
    ),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(
        p.with_nextn(
            p.NORMS,
            p.ATTENTION,
            p.HEAD_NORMS,
            p.experts(p.EXPERT_WIDTH_OR_SHARE),
            p.when(
                k.IS_NEXTN_LAYER,
                p.matrix("nextn.eh_proj", 2 * k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                *(p.norm(f"nextn.{role}") for role in ("enorm", "hnorm", "shared_head_norm")),
            ),
        )
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.GATING_REQUIRED,
        experts.KNOWN_GATING,
        *c.DECODER,
        *c.FULL_ROPE,
        c.NEXTN_FITS,
        *c.sliding_window(k.HAS_SWA),
        *c.only_if(caches.SLIDING.sliding.at(0), c.FULL_SWA_ROPE),
    ),
    position=replace(
        positions.NEOX,
        sliding_scaling=positions.Scaling.PLAIN,
        sliding_dims=k.ROPE_DIMENSION_COUNT_SWA,
    ),
    cache=caches.SLIDING,
    conversion=cv.conversion(cv.SLIDING_WINDOW, names_as="qwen3moe"),
    new=True,
)
"""Mellum, a mixture of experts in the style of Qwen 3, with sliding-window blocks."""

# The last tokens are only ever input, so the output may have fewer rows.
_PREDICTED = Dim("output.weight", 1)

MOSHI = Spec(
    name="moshi",
    keys=(*k.RMS_KEYS, k.SLIDING_WINDOW.needed()),
    tensors=p.group(
        p.EMBEDDING, p.norm("output_norm"), p.matrix("output", k.EMBEDDING_LENGTH, _PREDICTED)
    ),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(
        *c.DECODER,
        c.HEADS_FILL_WIDTH,
        *c.FULL_ROPE,
        Constraint(
            Topic.VALUES,
            _PREDICTED <= VOCABULARY,
            "output.weight cannot have more rows than there are tokens",
        ),
    ),
    position=positions.NORMAL,
    cache=caches.FULL,  # the window masks attention, and does not shorten the cache
    new=True,
)
"""The part of a speech model that llama.cpp loads as a model. The rest is in a projector."""

MPT = Spec(
    name="mpt",
    keys=(*gpt.KEYS, gpt.CLAMP_KQV),
    tensors=p.group(
        p.TIED_EMBEDDINGS, p.optional(p.bias("output_norm", k.EMBEDDING_LENGTH), gpt.POSITIONS)
    ),
    stacks=p.blocks(
        p.NORMS,
        gpt.FUSED_ATTENTION,
        p.UNGATED_FFN,
        p.optional(
            p.bias("attn_norm", k.EMBEDDING_LENGTH),
            p.bias("ffn_norm", k.EMBEDDING_LENGTH),
            gpt.QKV_BIAS,
            gpt.BIASES,
            p.values("ffn.act.scales", k.FEED_FORWARD_LENGTH),
        ),
        p.unused(p.layer_norm("attn_q_norm"), p.layer_norm("attn_k_norm")),
    ),
    constraints=(
        *gpt.CONSTRAINTS,
        Constraint(
            Topic.HEADS,
            ~Has("attn_q_norm.weight").at(LAYER),
            "llama.cpp loads MPT's attn_q_norm.weight, and then aborts on it",
        ),
    ),
    position=replace(positions.STORED_ALIBI, learned=Has("position_embd.weight")),
    cache=caches.FULL,
    conversion=cv.conversion(
        cv.DEFAULT_FFN_LENGTH,
        cv.CLAMP_KQV,
        Expect(
            k.real("attention.max_alibi_bias"),
            choose(o.switch("attn_config.alibi"), o.number("attn_config.alibi_bias_max"), 0.0),
        ),
        Fixed(o.number("attn_config.softmax_scale"), o.computed(math.pow, o.HEAD_SIZE, -0.5)),
        cv.unused("expansion_ratio no_bias embedding_fraction learned_pos_emb verbose"),
        Fixed(o.computed(str.endswith, o.word("norm_type"), "layernorm"), True),
        Unsupported(
            "attn_config.alibi",
            ~o.OWN_CODE & ~k.real("attention.max_alibi_bias").equals(8),
            "transformers' own MPT always has ALiBi with a largest bias of 8, and "
            "llama.cpp follows the config",
        ),
        Unused(
            r"attn_config\.(attn_type|attn_uses_sequence_id|prefix_lm|qk_ln)|logit_scale",
            ~o.OWN_CODE,
        ),
    ),
)

_KEYS = (
    *k.RMS_KEYS,
    k.SLIDING_WINDOW.needed(),
    k.LOGIT_SCALE.needed(),
)
_IS_SWA = caches.periodic()
_MUSE_GLIMMER_BLOCK = p.group(
    p.NORMS,
    p.ATTENTION,
    p.HEAD_NORMS,
    p.linear("attn_gate", k.EMBEDDING_LENGTH, p.QUERY_WIDTH),
    p.norm("post_ffw_norm"),
)
_ROPE = replace(positions.NORMAL, rotates=_IS_SWA, sliding_dims=k.ROPE_DIMENSION_COUNT_SWA)

MUSE_GLIMMER = Spec(
    name="muse-glimmer",
    new=True,
    keys=(*_KEYS, k.SLIDING_WINDOW_PATTERN.defaulting_to(4), k.ROPE_FREQ_BASE_SWA),
    tensors=p.UNTIED_EMBEDDINGS,
    stacks=p.blocks(_MUSE_GLIMMER_BLOCK, p.norm("post_attention_norm"), p.GATED_FFN),
    constraints=(
        *c.DECODER,
        *c.rope_with_swa(_IS_SWA, _IS_SWA),
        *c.sliding_window(ALWAYS),
        c.scale(k.LOGIT_SCALE),
        c.scale(k.FINAL_LOGIT_SOFTCAPPING),
    ),
    position=replace(_ROPE, sliding_scaling=positions.Scaling.UNSCALED),
    cache=caches.Caching(sliding=_IS_SWA),
)
"""Muse Glimmer: gated attention, with RoPE only in the sliding-window blocks."""

_POST_NORM_EPSILON = k.real("post_norm_epsilon").needed()

MUSE_SPARK = MUSE_GLIMMER.variant(
    "muse-spark",
    new=True,
    keys=(
        *_KEYS,
        *(
            key.needed()
            for key in (
                k.SLIDING_WINDOW_PATTERN_ARRAY,
                k.ROPE_FREQ_BASE_SWA,
                k.FINAL_LOGIT_SOFTCAPPING,
            )
        ),
        *(key.needed() for key in experts.ROUTING_KEYS),
    ),
    stacks=p.blocks(
        _MUSE_GLIMMER_BLOCK,
        *(p.norm(f"{half}_resid_{of}") for half in ("attn", "ffn") for of in ("alpha", "beta")),
        experts.LATENT_EXPERTS,
        experts.SELECTION_BIAS,
        p.norm("ffn_pre_exp_norm", experts.MOE_LATENT_SIZE),
        p.norm("ffn_post_exp_norm", experts.MOE_LATENT_SIZE),
    ),
    constraints=(
        c.HAS_EXPERTS,
        experts.GATING_REQUIRED,
        *experts.ROUTING,
        *MUSE_GLIMMER.constraints,
        *c.epsilon(_POST_NORM_EPSILON),
    ),
)

_NUM_LOOPS = Key("num_loops", default=1)
(_STACK,) = p.blocks(p.NORMS, p.ATTENTION, p.GATED_FFN)

NANBEIGE = Spec(
    name="nanbeige",
    keys=(*k.RMS_KEYS, k.flag("skip_loop_final_norm")),
    tensors=p.group(p.TIED_EMBEDDINGS, p.SINGLE_ROPE_FACTORS),
    stacks=(
        replace(_STACK, repeated=(_NUM_LOOPS - 1) * k.BLOCK_COUNT, original=LAYER % k.BLOCK_COUNT),
    ),
    constraints=(
        *c.DECODER,
        *c.PARTIAL_ROPE,
        c.positive(_NUM_LOOPS),
        Constraint(
            Topic.VALUES,
            k.BLOCK_COUNT * _NUM_LOOPS <= MAX_LAYERS,
            f"the loops together can run at most {MAX_LAYERS} blocks",
        ),
    ),
    position=positions.NORMAL,
    cache=caches.Caching(passes=_NUM_LOOPS, note=caches.PASSES_NOTE),
    new=True,
)
"""Nanbeige, which runs each block several times for a token."""

SPECS = MAINCODER, MAION_CODER, MAPLE, MELLUM, MOSHI, MPT, MUSE_GLIMMER, MUSE_SPARK, NANBEIGE
