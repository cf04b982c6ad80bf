"""BERT and its kin: encoders with a norm after each sublayer, and no output matrix."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.converting import pieces as cv
from ggufscope.architectures.formula import LABELS, LAYER, Dim, Has, choose
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Spec, Topic

# llama.cpp adds row 0 as it lies in the file, so this table cannot be quantized.
_TYPES = p.values("token_types.weight", k.EMBEDDING_LENGTH, k.TOKEN_TYPE_COUNT)
_EMBEDDINGS = p.group(p.EMBEDDING, p.optional(_TYPES), p.layer_norm("token_embd_norm"))
POST_NORMS = p.group(p.layer_norm("attn_output_norm"), p.layer_norm("layer_output_norm"))
_BLOCK = p.group(p.SQUARE_ATTENTION, p.OUTPUT_BIAS, POST_NORMS)
_FFN = p.group(
    p.linear("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.linear("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_FFN_BIASES = p.bias("ffn_up", k.FEED_FORWARD_LENGTH), p.bias("ffn_down", k.EMBEDDING_LENGTH)
CLASSIFIER = p.group(
    p.RANKING_HEAD,
    p.computed_when(
        p.RANKS,
        p.optional(
            p.matrix("cls", k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH),
            p.bias("cls", k.EMBEDDING_LENGTH),
            p.bias("cls.output", LABELS),
        ),
    ),
)
ENCODER = (*c.ATTENDS, c.HEADS_FILL_WIDTH, c.KNOWN_POOLING)

BERT = Spec(
    name="bert",
    keys=(*k.COMMON_KEYS, k.LAYER_NORM_EPSILON, k.TOKEN_TYPE_COUNT.needed()),
    tensors=p.group(
        _EMBEDDINGS, p.table("position_embd", k.EMBEDDING_LENGTH, k.CONTEXT_LENGTH), CLASSIFIER
    ),
    stacks=p.blocks(_BLOCK, _FFN, p.optional(_FFN_BIASES)),
    constraints=(*ENCODER, *c.epsilon(k.LAYER_NORM_EPSILON), c.positive(k.TOKEN_TYPE_COUNT)),
    position=positions.LEARNED,
    cache=caches.NONE,
    conversion=lambda: cv.conversion(cv.ENCODER),
)

JINA_BERT_V3 = BERT.variant(
    "jina-bert-v3",
    tensors=_EMBEDDINGS,
    constraints=(*BERT.constraints, *c.PARTIAL_ROTATION),
    position=positions.NEOX,
)

_EXPERT_PERIOD = Key("moe_every_n_layers", default=0)
_SPARSE = (_EXPERT_PERIOD > 0) & (LAYER % _EXPERT_PERIOD).equals(1)
_EXPERTS = p.when(
    _SPARSE,
    p.ROUTER,
    p.linear("ffn_up_exps", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH, k.EXPERT_COUNT),
    p.linear("ffn_down_exps", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH, k.EXPERT_COUNT),
)

NOMIC_BERT = JINA_BERT_V3.variant(
    "nomic-bert",
    stacks=p.blocks(_BLOCK, p.when(~_SPARSE, p.GATED_FFN, p.idle(_FFN_BIASES)), _EXPERTS),
    constraints=(
        *JINA_BERT_V3.constraints,
        Constraint(
            Topic.EXPERTS, (_EXPERT_PERIOD < 2) | (k.EXPERT_COUNT > 0), "sparse blocks need experts"
        ),
    ),
    conversion=lambda: cv.conversion(cv.NOMIC),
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
            p.RANKS, p.optional(p.matrix("cls", k.EMBEDDING_LENGTH, 1), p.bias("cls", 1))
        ),
    ),
    stacks=p.blocks(
        p.SQUARE_ATTENTION,
        p.bias("attn_output", k.EMBEDDING_LENGTH),
        POST_NORMS,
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
        *c.only_if(_NORMS_KEYS, c.UNGROUPED),
        Constraint(
            Topic.HEADS,
            ~Has("attn_qkv.weight").at(LAYER),
            "a block that norms its queries or keys cannot have a fused attn_qkv",
            applies=_NORMS_KEYS | Has("attn_q_norm.weight").at(LAYER),
        ),
    ),
    position=positions.ALIBI,
)

SPECS = BERT, NOMIC_BERT, NOMIC_BERT_MOE, JINA_BERT_V2, JINA_BERT_V3
