"""Small tokenizers of each kind, as a checkpoint's files and as a GGUF's keys.

tests/compare/tokenizer/test_planted.py holds each pair to `llama-tokenize` and `tokenizers`.
"""

import json
import string
import struct
import subprocess
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.tokenizer.compare import TokenizerComparison
from tests.support.builder import File, Type, array, blob, llama, strings, u32
from tests.support.llama import prefix
from tests.support.running import cli

NORMAL, UNKNOWN, CONTROL, USER, UNUSED, BYTE = range(1, 7)
TEXT = (
    "The other weather isn't THE same: they'RE there,  then   here.\n\nIn 2024, 1234567 or 20 "
    "(x+=1); café 東京 🦙 then\tthat<tool>and the end<|done|>"
)
TEMPLATE = "{% for m in messages %}\n{{ m.content }}\n<|done|>\n{% endfor %}"
_SPECIAL = ("<unk>", "<s>", "</s>", "<|done|>")
_RIVALS = (("5", "6"), ("4", "5"))
"""Two merges, of which only the earlier can be made."""
_ITEM_TYPES = {"scores": Type.FLOAT32, "token_type": Type.INT32}


@dataclass
class Tokenized:
    keys: dict
    """Plain values. `tokenizer.ggml.` is left off."""
    files: dict
    """JSON, text or bytes, by name."""

    @property
    def tokenizer(self):
        return self.files["tokenizer.json"]

    @property
    def settings(self):
        return self.files["tokenizer_config.json"]

    def id(self, text):
        return self.keys["tokens"].index(text)

    def write(self, folder):
        """With one tensor on both sides."""
        checkpoint, norm = folder / "checkpoint", np.arange(1, 33, dtype=np.float32)
        checkpoint.mkdir(exist_ok=True)
        save_file({"model.norm.weight": norm}, checkpoint / "model.safetensors")
        for name, content in self.files.items():
            text = json.dumps(content, indent=1) if isinstance(content, dict) else content
            (checkpoint / name).parent.mkdir(exist_ok=True)
            (checkpoint / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        keys = {k: v for k, v in llama().keys.items() if not k.startswith("tokenizer")}
        for name, value in self.keys.items():
            if isinstance(value, list):
                value = array(_ITEM_TYPES[name], value) if name in _ITEM_TYPES else strings(value)
            full = name if "." in name else f"tokenizer.ggml.{name}"
            keys[full] = u32(value) if type(value) is int else value
        model = File(keys, {"output_norm.weight": blob(norm)}).write(folder / "model.gguf")
        return model, checkpoint

    def diff(self, folder, *flags):
        return cli("diff", *self.write(folder), *flags)

    def compared(self, folder):
        """The TokenizerComparison, with its items, limits and notes."""
        return compared(*self.write(folder))

    def faults(self, folder, *flags):
        """What does not match, by name, and the whole report."""
        result = self.diff(folder, "--json", *flags)
        report = result.json
        found = {x["name"].removeprefix("tokenizer.ggml."): x for x in report["tokenizer"]}
        found = {name: x for name, x in found.items() if x["verdict"] != "matches"}
        assert (result.code, report["ok"]) == (int(bool(found)), not found), report
        return found, report


def compared(model, checkpoint):
    with ExitStack() as closing:
        sides = (open_either(str(path), closing) for path in (model, checkpoint))
        return TokenizerComparison(*sides, render=None)


def llama_ids(model, text=TEXT):
    """llama-tokenize adds EOS only where it adds BOS. None if it fails."""
    program = prefix() / "bin" / "llama-tokenize"
    command = [program, "-m", model, "--stdin", "--ids", "--no-escape", "--log-disable"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    return None if done.returncode else json.loads(done.stdout)


def reference_ids(checkpoint, text=TEXT):
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile().encode(text).ids


def piece_model(pieces, scores, types, unigram, squeezes=False):
    """A tokenizer.model, by sentencepiece_model.proto. No part reaches 128 bytes."""

    def counted(number, raw):
        return bytes([number << 3 | 2, len(raw)]) + raw

    entries = (
        counted(1, counted(1, piece.encode()) + b"\x15" + struct.pack("<fBB", score, 0x18, kind))
        for piece, score, kind in zip(pieces, scores, types, strict=True)
    )
    trainer = counted(2, bytes([0x18, 1 if unigram else 2]))
    return b"".join(entries) + trainer + counted(3, bytes([0x20, squeezes]))


def _merges(words, count=16):
    """Byte-pair training. That of `tokenizers` breaks ties at random."""
    words, merges = [list(word) for word in words], []
    while len(merges) < count:
        [(pair, _)] = Counter(pair for word in words for pair in pairwise(word)).most_common(1)
        merges.append(pair)
        for word in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == pair:
                    word[at : at + 2] = ["".join(pair)]
    return merges


def _finish(vocab, stages, keys, base, single):
    """Adds the special tokens and `<tool>`, and puts `single` around each text."""
    ids = vocab | {"<tool>": len(vocab)}
    tokens = list(ids)
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    parts = [
        {"Sequence" if part == "A" else "SpecialToken": {"id": part, "type_id": 0}}
        for part in single.split()
    ]
    named = {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in ("<s>", "</s>")}
    tokenizer = {  # as checkpoints are published
        "version": "1.0",
        "added_tokens": [
            {"id": ids[text], "content": text, **plain, "special": text in _SPECIAL}
            for text in (*_SPECIAL, "<tool>")
        ],
        **dict.fromkeys(("normalizer", "pre_tokenizer", "decoder")),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": parts,
            "pair": [*parts, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": named,
        },
        **stages,
    }
    types = dict.fromkeys(_SPECIAL, CONTROL) | {"<tool>": USER} | base
    roles = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
    keys = {
        "tokens": tokens,
        "token_type": [types.get(text, NORMAL) for text in tokens],
        **{f"{role.replace('unk', 'unknown')}_token_id": ids[t] for role, t in roles.items()},
        "add_bos_token": "<s>" in single,
        "add_eos_token": "</s>" in single,
        "tokenizer.chat_template": TEMPLATE,
        **keys,
    }
    files = {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {f"{role}_token": text for role, text in roles.items()},
        "config.json": {
            "rms_norm_eps": 1e-5,
            "vocab_size": len(tokens),
            "eos_token_id": ids["</s>"],
        },
        "generation_config.json": {"eos_token_id": ids["</s>"]},
        "chat_template.jinja": TEMPLATE,
    }
    return Tokenized(keys, files)


def _numbered(*parts):
    texts = dict.fromkeys(text for part in parts for text in part)
    return {text: number for number, text in enumerate(texts)}


def byte_pairs():
    symbols = gguf.vocab.bytes_to_unicode()
    # Merges across the edges of words are what let one splitting rule show against another.
    merges = _merges(["".join(symbols[byte] for byte in TEXT.partition("<")[0].encode())])
    merges += [*_RIVALS, ("(", "x"), ("2", "4")]
    vocab = _numbered(_SPECIAL, symbols.values(), map("".join, merges))
    splitter = {"add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    stages = {
        "pre_tokenizer": {"type": "ByteLevel", **splitter},
        "model": {"type": "BPE", "vocab": vocab, "merges": [*map(list, merges)]},
    }
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": [*map(" ".join, merges)]}
    return _finish(vocab, stages, keys, {}, "A")


def sentencepiece():
    words = [f"▁{word}" for word in TEXT.partition("(")[0].split()]
    merges, octets = [*_merges(words), *_RIVALS], [f"<0x{byte:02X}>" for byte in range(256)]
    letters = sorted({letter for word in words for letter in word})
    vocab = _numbered(_SPECIAL, octets, map("".join, merges), letters)
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    model = {"vocab": vocab, "merges": [*map(" ".join, merges)], "unk_token": "<unk>"}
    stages = {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {"type": "BPE", "byte_fallback": True, **model},
    }
    scores = [-float(number) for number in range(len(vocab) + 1)]
    types = {"<unk>": UNKNOWN, **dict.fromkeys(octets, BYTE)}
    made = _finish(vocab, stages, {"model": "llama", "scores": scores}, types, "<s> A")
    pieces = (made.keys[name][:-1] for name in ("tokens", "scores", "token_type"))
    made.files["tokenizer.model"] = piece_model(*pieces, unigram=False)
    return made


def unigrams():
    words = ["▁the", "▁th", "e", "her", "er", "▁o", "ther", "en", "▁then", "▁and", "at", "12", "34"]
    pieces = _numbered(_SPECIAL, words, "▁", sorted(set(TEXT) - set(" 東京🦙")))
    scores = [0.0 if text in _SPECIAL else -4 - number / 16 for text, number in pieces.items()]
    stages = {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [*zip(pieces, scores, strict=True)]},
    }
    keys = {"model": "t5", "scores": [*scores, -1000.0], "add_space_prefix": True}
    return _finish(pieces, stages, keys, {"<unk>": UNKNOWN}, "<s> A </s>")


def word_pieces():
    letters = string.ascii_lowercase + string.digits
    words = ["the", "other", "##re", "##n", "##er", "cafe", "20", "##24", "東"]
    vocab = _numbered(_SPECIAL, words, letters, (f"##{x}" for x in letters), string.punctuation)
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    model = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": vocab}
    stages = {
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "unk_token": "<unk>", **model},
    }
    made = _finish(vocab, stages, {"model": "bert", "seperator_token_id": 2}, {}, "<s> A </s>")
    made.settings["sep_token"] = "</s>"
    made.keys["tokens"] = [
        text if text in (*_SPECIAL, "<tool>") else text[2:] if text[:2] == "##" else f"▁{text}"
        for text in made.keys["tokens"]
    ]
    return made


KINDS = {"gpt2": byte_pairs, "llama": sentencepiece, "t5": unigrams, "bert": word_pieces}
