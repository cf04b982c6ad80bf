"""The parts of the conversions of BERT, its heirs, and T5."""

from gguf import GGUFValueType

from ggufscope.architectures import keys as k
from ggufscope.architectures.converting import common as c
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.options import first, number
from ggufscope.architectures.converting.record import (
    Drop,
    Expect,
    KeepRows,
    Rename,
    change,
)
from ggufscope.architectures.keys import Key

# RoBERTa numbers positions from after its padding token. The rows before that are cut off.
_OFFSET = first(
    o.only_if(o.one_of(o.MODEL_TYPE, "roberta", "xlm-roberta"), number("pad_token_id") + 1), 0
)
_CLASSIFIER = r"^classifier\.weight$"
BIDIRECTIONAL = Expect(k.CAUSAL, first(False), if_stored=True)
ENCODER = (
    Rename(r"^(bert|roberta|distilbert|model)\.", ""),
    Rename(r"\.gamma$", ".weight"),
    Rename(r"\.beta$", ".bias"),
    Drop(r"^embeddings\.position_ids$", "a buffer, not a weight"),
    Drop(r"^pooler\.dense\.", "the pooler, which no head uses", unless_beside=_CLASSIFIER),
    Drop(r"^(cls\.predictions|cls\.seq_relationship|vocab_)", "a pre-training head"),
    Rename(r"^pooler\.dense\.", "cls."),
    Rename(r"^classifier\.(weight|bias)$", r"cls.output.\1"),
    change(r"position_embeddings\.weight$", KeepRows(_OFFSET)),
    Expect(k.CONTEXT_LENGTH, o.CONTEXT - _OFFSET),
    c.if_stored(k.TOKEN_TYPE_COUNT, number("type_vocab_size")),
    BIDIRECTIONAL,
)
# The converter has a context of its own for the first published configs, which lack this setting.
NOMIC = (ENCODER, Expect(k.CONTEXT_LENGTH, number("max_position_embeddings") - _OFFSET))
MODERN_BERT = (
    ENCODER,
    Expect(k.SLIDING_WINDOW, number("local_attention")),
    c.if_stored(k.SLIDING_WINDOW_PATTERN, number("global_attn_every_n_layers")),
    c.if_stored(Key("hidden_activation", GGUFValueType.STRING), o.word("hidden_activation")),
)
T5 = (
    Rename(r"^(en|de)coder\.embed_tokens\.", "shared."),
    c.if_stored(k.DECODER_START_TOKEN_ID, number("decoder_start_token_id")),
)
