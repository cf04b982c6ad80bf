"""ModernBERT, NeoBERT and EuroBERT: encoders with RoPE, and a norm before each sublayer."""

from dataclasses import replace

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import decision_head as head
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.families import bert
from ggufscope.architectures.formula import CURRENT, LABELS, LAYER
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

_SLIDES = k.SLIDING_WINDOW > 0
_SLIDING = _SLIDES & ~head.INSIDE & caches.periodic(full_first=True)
_BOTH_KINDS = Constraint(
    Topic.VALUES,
    (_SLIDING.summed(k.BLOCK_COUNT) > 0) & (_SLIDING.summed(k.BLOCK_COUNT) < k.BLOCK_COUNT),
    "llama.cpp aborts unless there are both sliding and full-attention blocks",
    applies=_SLIDES & LAYER.equals(0),
)
_FIRST_WIDTH = k.FEED_FORWARD_LENGTH.at(0)
_OUTPUT = p.linear("attn_output", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH)

MODERN_BERT = Spec(
    name="modern-bert",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_EPSILON,
        k.SLIDING_WINDOW_PATTERN.defaulting_to(3).only_when(_SLIDES),
        positions.OWN_SLIDING_BASE.sliding_base.only_when(_SLIDES),
        Key("hidden_activation", GGUFValueType.STRING, read_when=CURRENT),
    ),
    tensors=p.group(
        p.EMBEDDING,
        p.norm("token_embd_norm"),
        p.norm("output_norm"),
        p.when(
            ~head.PRESENT,
            p.RANKING_HEAD,
            p.computed_when(
                p.RANKS,
                p.optional(
                    p.matrix("cls", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
                    p.norm("cls.norm"),
                    p.bias("cls.output", LABELS),
                ),
            ),
        ),
        head.scorer(LABELS),
    ),
    stacks=p.blocks(
        p.when(
            ~head.INSIDE,
            p.optional_when(LAYER.equals(0), p.norm("attn_norm")),
            p.linear("attn_qkv", k.EMBEDDING_LENGTH, 3 * k.EMBEDDING_LENGTH),
            _OUTPUT,
            p.norm("ffn_norm"),
            p.linear("ffn_up", k.EMBEDDING_LENGTH, 2 * _FIRST_WIDTH),
            p.linear("ffn_down", _FIRST_WIDTH, k.EMBEDDING_LENGTH),
        ),
        p.when(head.INSIDE, head.BLOCK),
    ),
    by_block=(k.FEED_FORWARD_LENGTH,),
    constraints=(
        *bert.ENCODER,
        *c.epsilon(k.LAYER_NORM_EPSILON),
        *c.PARTIAL_ROTATION,
        *head.CONSTRAINTS,
        _BOTH_KINDS,
    ),
    position=replace(positions.OWN_SLIDING_BASE, rotates=~head.INSIDE),
    cache=replace(caches.NONE, sliding=_SLIDING),
    conversion=lambda: cv.conversion(cv.MODERN_BERT, cv.ADDS_BOS, cv.ADDS_EOS),
)

EUROBERT = Spec(
    name="eurobert",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_RMS_EPSILON),
    tensors=p.group(p.EMBEDDING, p.norm("output_norm")),
    stacks=p.blocks(p.NORMS, p.SQUARE_ATTENTION, p.GATED_FFN),
    constraints=(*bert.ENCODER, *c.epsilon(k.LAYER_NORM_RMS_EPSILON), *c.PARTIAL_ROTATION),
    position=positions.NEOX,
    cache=caches.NONE,
    conversion=lambda: cv.conversion(cv.ENCODER),
)

NEO_BERT = EUROBERT.variant(
    "neo-bert",
    tensors=p.group(p.EMBEDDING, p.norm("enc.output_norm"), bert.CLASSIFIER),
    stacks=p.blocks(
        p.NORMS,
        p.linear("attn_qkv", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH + 2 * p.VALUE_WIDTH),
        _OUTPUT,
        p.FUSED_FFN,
    ),
    position=positions.NORMAL,
)

SPECS = MODERN_BERT, NEO_BERT, EUROBERT
