"""The smallest vocabularies of each kind that llama.cpp can tokenize text with."""

import string

import gguf

NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6


def _keys(**entries):
    return {f"tokenizer.ggml.{name}": value for name, value in entries.items()}


def sentencepiece():
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    return _keys(
        model="llama",
        tokens=tokens,
        scores=[0.0] * len(tokens),
        token_type=[UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256,
        bos_token_id=1,
        eos_token_id=2,
    )


def byte_pairs():
    symbols = [symbol for _, symbol in sorted(gguf.vocab.bytes_to_unicode().items())]
    return _keys(
        model="gpt2",
        pre="gpt-2",
        tokens=[*symbols, "ab", "<|endoftext|>", "<|im_end|>"],
        token_type=[NORMAL] * 257 + [CONTROL] * 2,
        merges=["a b"],
        bos_token_id=257,
        eos_token_id=257,
    )


def word_pieces():
    pieces = [mark + letter for mark in ("▁", "") for letter in string.ascii_lowercase]
    unused = [f"[unused{number}]" for number in range(99)]
    return _keys(
        model="bert",
        tokens=["[PAD]", *unused, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces],
        token_type=[CONTROL] + [NORMAL] * 99 + [CONTROL] * 4 + [NORMAL] * len(pieces),
        token_type_count=2,
        bos_token_id=101,
        unknown_token_id=100,
        seperator_token_id=102,
        padding_token_id=0,
    )


def unigrams():
    pieces = ["▁", *string.ascii_lowercase, "▁ab"]
    return _keys(
        model="t5",
        tokens=["<pad>", "</s>", "<unk>", *pieces],
        scores=[0.0] * 3 + [-1.0] * len(pieces),
        token_type=[CONTROL, CONTROL, UNKNOWN] + [NORMAL] * len(pieces),
        eos_token_id=1,
        padding_token_id=0,
        add_eos_token=True,
    )


VOCABULARIES = {"llama": sentencepiece, "gpt2": byte_pairs, "bert": word_pieces, "t5": unigrams}
