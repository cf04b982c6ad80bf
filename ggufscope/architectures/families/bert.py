"""BERT and the encoders that derive from it. None has an output matrix."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import decision_head
from ggufscope.architectures.conversion import (
    Drop,
    Expect,
    Fixed,
    KeepRows,
    Rename,
    Unsupported,
    Windows,
    change,
)
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import CURRENT, LABELS, LAYER, Dim, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

# llama.cpp adds row 0 as it lies in the file, so this table cannot be quantized.
_TYPES = p.values("token_types.weight", k.EMBEDDING_LENGTH, k.TOKEN_TYPE_COUNT)
_EMBEDDINGS = p.group(p.EMBEDDING, p.optional(_TYPES), p.layer_norm("token_embd_norm"))
_BLOCK = p.group(p.SQUARE_ATTENTION, p.OUTPUT_BIAS, p.POST_LAYER_NORMS)
_FFN = p.group(
    p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_FFN_BIASES = p.bias("ffn_up", k.FEED_FORWARD_LENGTH), p.bias("ffn_down", k.EMBEDDING_LENGTH)
_CLASSIFIER = p.group(
    p.RANKING_HEAD,
    p.computed_when(
        p.IS_RERANKER,
        p.optional(
            p.matrix("cls", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
            p.bias("cls", k.EMBEDDING_LENGTH),
            p.bias("cls.output", LABELS),
        ),
    ),
)

# RoBERTa numbers positions from after its padding token. The rows before that are cut off.
_POSITION_OFFSET = o.first(
    o.only_if(
        o.one_of(o.MODEL_TYPE, "roberta", "xlm-roberta"), o.first(o.number("pad_token_id"), 1) + 1
    ),
    0,
)
_BERT_CLASSIFIER = r"^classifier\.weight$"
_BERT_CONVERSION = (
    Rename(r"^(bert|roberta|distilbert|model)\.", ""),
    Rename(r"\.gamma$", ".weight"),
    Rename(r"\.beta$", ".bias"),
    Drop(r"^embeddings\.position_ids$", "a buffer, not a weight"),
    Drop(r"^pooler\.dense\.", "the pooler, which no head uses", unless_present=_BERT_CLASSIFIER),
    Drop(r"^(cls\.predictions|cls\.seq_relationship|vocab_)", "a pre-training head"),
    Rename(r"^pooler\.dense\.", "cls."),
    Rename(r"^classifier\.(weight|bias)$", r"cls.output.\1"),
    change(r"position_embeddings\.weight$", KeepRows(_POSITION_OFFSET)),
    Expect(k.CONTEXT_LENGTH, o.MAX_POSITION_EMBEDDINGS - _POSITION_OFFSET),
    cv.if_stored(k.TOKEN_TYPE_COUNT, o.number("type_vocab_size")),
    cv.BIDIRECTIONAL,
    cv.fixed(position_embedding_type="absolute", directionality="bidi"),
    cv.unused("pooler_.* sinusoidal_pos_embds"),
)

BERT = Spec(
    name="bert",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON, k.TOKEN_TYPE_COUNT.needed()),
    tensors=p.group(
        _EMBEDDINGS, p.table("position_embd", k.EMBEDDING_LENGTH, k.CONTEXT_LENGTH), _CLASSIFIER
    ),
    stacks=p.blocks(_BLOCK, _FFN, p.optional(_FFN_BIASES)),
    constraints=(*c.ENCODER, *c.epsilon(k.LAYER_NORM_EPSILON), c.positive(k.TOKEN_TYPE_COUNT)),
    position=positions.LEARNED,
    cache=caches.NONE,
    conversion=cv.conversion(
        _BERT_CONVERSION,
        Expect(
            k.LAYER_NORM_EPSILON,
            o.first(
                o.number("layer_norm_eps"), o.only_if(o.MODEL_TYPE.equals("distilbert"), 1e-12)
            ),
        ),
    ),
)

JINA_BERT_V3 = BERT.variant(
    "jina-bert-v3",
    tensors=_EMBEDDINGS,
    constraints=(*BERT.constraints, *c.PARTIAL_ROPE),
    position=positions.NEOX,
)

_MOE_EVERY_N_LAYERS = Key("moe_every_n_layers", default=0)
_SPARSE = (_MOE_EVERY_N_LAYERS > 0) & (LAYER % _MOE_EVERY_N_LAYERS).equals(1)
_EXPERTS = p.when(
    _SPARSE,
    p.ROUTER,
    p.linear("ffn_up_exps", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
    p.linear("ffn_down_exps", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
)

# The converter has a context of its own for the first published configs, which lack this setting.
_NOMIC = (
    _BERT_CONVERSION,
    Expect(k.CONTEXT_LENGTH, o.number("max_position_embeddings") - _POSITION_OFFSET),
    cv.fixed(activation_function="swiglu", rotary_emb_fraction=1, rotary_emb_interleaved=False),
    cv.fixed(causal=False, prenorm=False, parallel_block=False, use_rms_norm=False),
    cv.fixed(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False),
    cv.unused("n_positions max_trained_positions (qkv_proj|mlp_fc.)_bias fused_.* summary_.*"),
    cv.unused("parallel_block_tied_norm use_xentropy"),
)

NOMIC_BERT = JINA_BERT_V3.variant(
    "nomic-bert",
    stacks=p.blocks(_BLOCK, p.when(~_SPARSE, p.GATED_FFN, p.unused(_FFN_BIASES)), _EXPERTS),
    constraints=(
        *JINA_BERT_V3.constraints,
        Constraint(
            Topic.EXPERTS,
            (_MOE_EVERY_N_LAYERS < 2) | (k.EXPERT_COUNT > 0),
            "sparse blocks need experts",
        ),
    ),
    conversion=cv.conversion(_NOMIC),
)

NOMIC_BERT_MOE = NOMIC_BERT.variant(
    "nomic-bert-moe",
    stacks=p.blocks(_BLOCK, p.when(~_SPARSE, _FFN, p.optional(_FFN_BIASES)), _EXPERTS),
)

# Without a gate of its own, ffn_up may hold one.
_HOLDS_GATE = ~Has("ffn_gate.weight") & Dim("ffn_up.weight", 1).equals(2 * k.FEED_FORWARD_LENGTH)
_UP = choose(_HOLDS_GATE, 2, 1) * k.FEED_FORWARD_LENGTH
_NORMS_KEYS = Has("attn_k_norm.weight").at(LAYER)

JINA_BERT_V2 = BERT.variant(
    "jina-bert-v2",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON),
    tensors=p.group(
        p.EMBEDDING,
        _TYPES,
        p.layer_norm("token_embd_norm"),
        p.computed_when(
            p.IS_RERANKER, p.optional(p.matrix("cls", k.EMBEDDING_LENGTH, 1), p.bias("cls", 1))
        ),
    ),
    stacks=p.blocks(
        p.SQUARE_ATTENTION,
        p.bias("attn_output", k.EMBEDDING_LENGTH),
        p.POST_LAYER_NORMS,
        *(
            p.computed_when(Has(f"{role}.weight"), p.optional(p.layer_norm(role)))
            for role in ("attn_q_norm", "attn_k_norm", "attn_norm_2")
        ),
        p.optional(
            p.linear("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH), p.bias("ffn_up", _UP)
        ),
        p.linear("ffn_up", k.EMBEDDING_LENGTH, _UP),
        p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
        p.bias("ffn_down", k.EMBEDDING_LENGTH),
    ),
    constraints=(
        *BERT.constraints,
        *c.only_if(_NORMS_KEYS, c.NO_GQA),
        Constraint(
            Topic.HEADS,
            ~Has("attn_qkv.weight").at(LAYER),
            "a block that norms its queries or keys cannot have a fused attn_qkv",
            applies=_NORMS_KEYS | Has("attn_q_norm.weight").at(LAYER),
        ),
    ),
    position=positions.ALIBI,
)

_SLIDING = k.HAS_SWA & ~decision_head.IS_HEAD_BLOCK & caches.periodic(full_first=True)
_BOTH_KINDS = Constraint(
    Topic.VALUES,
    (_SLIDING.summed(k.BLOCK_COUNT) > 0) & (_SLIDING.summed(k.BLOCK_COUNT) < k.BLOCK_COUNT),
    "llama.cpp aborts unless there are both sliding and full-attention blocks",
    applies=k.HAS_SWA & LAYER.equals(0),
)
_FIRST_WIDTH = k.FEED_FORWARD_LENGTH.at(0)
_OUTPUT = p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH)

MODERN_BERT = Spec(
    name="modern-bert",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_EPSILON,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(3).only_when(k.HAS_SWA),
        positions.OWN_SLIDING_BASE.sliding_base.only_when(k.HAS_SWA),
        Key("hidden_activation", GGUFValueType.STRING, read_when=CURRENT),
    ),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("token_embd_norm"),
        p.norm("output_norm"),
        p.when(
            ~decision_head.PRESENT,
            p.RANKING_HEAD,
            p.computed_when(
                p.IS_RERANKER,
                p.optional(
                    p.matrix("cls", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                    p.norm("cls.norm"),
                    p.bias("cls.output", LABELS),
                ),
            ),
        ),
        decision_head.scorer(LABELS),
    ),
    stacks=p.blocks(
        p.when(
            ~decision_head.IS_HEAD_BLOCK,
            p.optional_when(LAYER.equals(0), p.norm("attn_norm")),
            p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
            _OUTPUT,
            p.norm("ffn_norm"),
            p.linear("ffn_up", k.EMBEDDING_LENGTH, 2 * _FIRST_WIDTH),
            p.linear("ffn_down", _FIRST_WIDTH, k.EMBEDDING_LENGTH),
        ),
        p.when(decision_head.IS_HEAD_BLOCK, decision_head.BLOCK),
    ),
    by_block=(k.FEED_FORWARD_LENGTH,),
    constraints=(
        *c.ENCODER,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.PARTIAL_ROPE,
        *decision_head.CONSTRAINTS,
        _BOTH_KINDS,
    ),
    position=replace(positions.OWN_SLIDING_BASE, rotates=~decision_head.IS_HEAD_BLOCK),
    cache=replace(caches.NONE, sliding=_SLIDING),
    conversion=cv.conversion(
        _BERT_CONVERSION,
        Expect(k.SLIDING_WINDOW, o.number("local_attention")),
        cv.if_stored(k.SLIDING_WINDOW_PATTERN, o.number("global_attn_every_n_layers")),
        cv.if_stored(Key("hidden_activation", GGUFValueType.STRING), o.word("hidden_activation")),
        cv.ADDS_BOS,
        cv.ADDS_EOS,
        Windows(
            o.first(
                o.LAYER_TYPE.equals("sliding_attention"),
                LAYER % o.number("global_attn_every_n_layers") > 0,
            ),
            o.number("local_attention"),
        ),
        Expect(k.LAYER_NORM_EPSILON, o.number("norm_eps", "layer_norm_eps")),
        cv.not_from_config(k.LAYER_NORM_RMS_EPSILON),
        Fixed(o.only_if(Has("cls.output.weight"), o.word("classifier_pooling")), "mean"),
        Fixed(o.only_if(Has("cls.output.weight"), o.word("classifier_activation")), "gelu"),
        cv.unused("classifier_.* decoder_bias sparse_pred.* repad_logits_with_grad"),
        Unsupported(
            "hidden_activation",
            ~o.computed(str.startswith, o.word("hidden_activation"), "gelu")
            & ~o.one_of(o.word("hidden_activation"), "silu", "swish"),
            "config.json asks for an activation that llama.cpp lacks for modern-bert",
        ),
    ),
)

EUROBERT = Spec(
    name="eurobert",
    keys=k.RMS_KEYS,
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*c.ENCODER, *c.epsilon(k.LAYER_NORM_RMS_EPSILON), *c.PARTIAL_ROPE),
    position=positions.NEOX,
    cache=caches.NONE,
    conversion=cv.conversion(_BERT_CONVERSION, cv.unused("clf_pooling classifier_pooling")),
)

NEO_BERT = EUROBERT.variant(
    "neo-bert",
    tensors=p.group(p.EMBEDDING, p.norm("enc.output_norm"), _CLASSIFIER),
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH + 2 * p.VALUE_WIDTH),
        _OUTPUT,
        p.FUSED_FFN,
    ),
    position=positions.NORMAL,
)

SPECS = (
    BERT,
    JINA_BERT_V3,
    NOMIC_BERT,
    NOMIC_BERT_MOE,
    JINA_BERT_V2,
    MODERN_BERT,
    EUROBERT,
    NEO_BERT,
)
