"""T5, whole or as the encoder alone."""

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.conversion import Fixed, Note, Rename
from ggufscope.architectures.converting import common as cv
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.formula import ALWAYS, LAYER, Has, choose
from ggufscope.architectures.spec import Constraint, Spec, Stack, Topic

_ACTIVATION = o.first(
    o.word("dense_act_fn"), o.computed(str.removeprefix, o.word("feed_forward_proj"), "gated-")
)
_T5_CONVERSION = (
    Rename(r"^(en|de)coder\.embed_tokens\.", "shared."),
    cv.if_stored(k.DECODER_START_TOKEN_ID, o.number("decoder_start_token_id")),
    Fixed(_ACTIVATION, choose(Has("enc.blk.0.ffn_gate.weight"), "gelu", "relu")),
    cv.unused("feed_forward_proj is_gated_act is_decoder scale_decoder_outputs scalable_attention"),
)


def _attention(prefix: str) -> p.Tensors:
    return p.group(
        p.norm(f"{prefix}_norm"),
        p.matrix(f"{prefix}_q", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
        p.matrix(f"{prefix}_k", k.EMBEDDING_LENGTH, p.KEY_WIDTH),
        p.matrix(f"{prefix}_v", k.EMBEDDING_LENGTH, p.VALUE_WIDTH),
        p.matrix(f"{prefix}_o", p.VALUE_WIDTH, k.EMBEDDING_LENGTH),
    )


_BUCKETS = p.table("attn_rel_b", k.HEAD_COUNT, k.RELATIVE_BUCKETS_COUNT)
_BLOCK = p.group(
    _attention("attn"),
    # A block without its own position bias uses that of block 0.
    p.when(LAYER.equals(0), _BUCKETS),
    p.when(LAYER > 0, p.optional(_BUCKETS)),
    p.norm("ffn_norm"),
    p.optional(p.matrix("ffn_gate", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH)),
    p.matrix("ffn_up", k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH),
    p.matrix("ffn_down", k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH),
)
_ENCODER = Stack("enc.blk", k.BLOCK_COUNT, _BLOCK, loads=~k.IS_NEXTN_LAYER)
_CONSTRAINTS = (
    *c.DECODER,
    c.NO_GQA,
)

T5ENCODER = Spec(
    name="t5encoder",
    keys=(*k.RMS_KEYS, k.RELATIVE_BUCKETS_COUNT),
    tensors=p.group(p.EMBEDDING, p.norm("enc.output_norm"), p.unused(p.OUTPUT)),
    stacks=(_ENCODER, *p.blocks()),
    constraints=(*_CONSTRAINTS, c.KNOWN_POOLING),
    position=positions.BUCKETS,
    cache=caches.Caching(used=False),
    conversion=cv.conversion(
        _T5_CONVERSION,
        cv.not_from_config(k.DECODER_BLOCK_COUNT),
        cv.unused("num_decoder_layers"),
        cv.unused(r"output\.weight"),
    ),
)

# Old checkpoints carry this tensor in one block, and nothing uses it.
_UNUSED_CROSS_BIAS = p.skipped_when(
    ALWAYS, p.optional(p.table("cross_attn_rel_b", k.HEAD_COUNT, k.RELATIVE_BUCKETS_COUNT))
)
# llama.cpp looks for the decoder's scales under blk.N, as for any other model.
_SCALES = p.when(
    LAYER < k.DECODER_BLOCK_COUNT,
    *(
        p.unused(p.values(f"{role}.scale", 1), p.values(f"{role}.input_scale", 1))
        for role in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    ),
)

_SCALED_LOGITS = Note(
    "scale",
    o.one_of(o.MODEL_TYPE, "t5", "umt5")
    & o.first(o.switch("scale_decoder_outputs", "tie_word_embeddings"), True),
    "transformers divides this model's logits by the root of d_model, and llama.cpp does not. The "
    "likeliest token is the same; to sample alike, multiply the temperature by that root.",
)

T5 = T5ENCODER.variant(
    "t5",
    keys=(*T5ENCODER.keys, k.DECODER_BLOCK_COUNT, k.DECODER_START_TOKEN_ID),
    tensors=p.group(
        p.EMBEDDING, p.norm("enc.output_norm"), p.norm("dec.output_norm"), p.optional(p.OUTPUT)
    ),
    stacks=(
        _ENCODER,
        Stack(
            "dec.blk",
            k.DECODER_BLOCK_COUNT,
            p.group(_BLOCK, _attention("cross_attn"), _UNUSED_CROSS_BIAS),
        ),
        *p.blocks(_SCALES),
    ),
    constraints=(
        *_CONSTRAINTS,
        Constraint(
            Topic.VALUES,
            k.DECODER_BLOCK_COUNT <= k.BLOCK_COUNT,
            "llama.cpp cannot load a decoder that is deeper than the encoder",
        ),
    ),
    cache=caches.Caching(
        note="The cache is the decoder's. Cross-attention keeps no keys or values."
    ),
    conversion=cv.conversion(
        _T5_CONVERSION,
        cv.unused(r".*\.cross_attn_rel_b\.weight"),
        _SCALED_LOGITS,
        cv.fixed(is_encoder_decoder=True),
    ),
)

SPECS = T5ENCODER, T5
