"""Trains small tokenizers of four kinds, changes each option in turn, and converts the vocabulary.

    CONVERTER/bin/python -m tests.support.tokenizer_options OUTPUT SEED

OUTPUT/texts.json has the training text and the samples. Each OUTPUT/NAME/ gets a checkpoint,
model.gguf and ids.json, with the ids that transformers gives, or SentencePiece if that model is all
there is. The converter knows byte-pair tokenizers only by a hash, so it is told the name of the
rule that each was trained with.
"""

import contextlib
import copy
import io
import json
import logging
import random
import shutil
import sys
from pathlib import Path

TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
CHAT = "<|turn|>user\nIs it far?</s>\n<|turn|>assistant\nNo, it is not.</s>\n"
SPECIAL = ["<pad>", "</s>", "<unk>", "<s>", "<|turn|>", "<|endoftext|>"]
CLASSES = {"gpt2": "GPT2", "llama": "Llama", "t5": "T5", "bert": "Bert"}
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 64}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **SIZES}
CONFIGS = {
    "gpt2": LLAMA,
    "llama": LLAMA,
    "bert": {"architectures": ["BertModel"], "model_type": "bert", **SIZES},
    "t5": {"architectures": ["T5ForConditionalGeneration"], "model_type": "t5", "num_layers": 1}
    | {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "layer_norm_epsilon": 1e-6}
    | {"relative_attention_num_buckets": 8, "decoder_start_token_id": 0},
}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RULES = {
    "llama-bpe": WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": WORDS.replace("DIGITS", r"\p{N}"),
}
RULES["dbrx"] = RULES["llama-bpe"]
TRAINING = {
    "default normalizer": {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True},
    **{rule: {"normalization_rule_name": rule} for rule in ("nfkc", "nmt_nfkc", "nmt_nfkc_cf")},
    "squeezed": {"remove_extra_whitespaces": True},
    "no dummy prefix": {"add_dummy_prefix": False},
    "squeezed with no prefix": {"add_dummy_prefix": False, "remove_extra_whitespaces": True},
    "space as suffix": {"treat_whitespace_as_suffix": True},
    "single digits": {"split_digits": True},
    "across spaces": {"split_by_whitespace": False},
    "across scripts": {"split_by_unicode_script": False, "split_by_number": False},
    "pieces of spaces": {"allow_whitespace_only_pieces": True},
    "short pieces": {"max_sentencepiece_length": 3},
    "user-defined marker": {"user_defined_symbols": ["HTTPServer"]},
    "user-defined letter": {"user_defined_symbols": ["\t"]},
    "bytes": {"byte_fallback": True},
    "no bytes": {"byte_fallback": False},
    **{name: {"model_type": name} for name in ("unigram", "bpe", "char")},
}


def step(kind, **options):
    return {"type": kind, **options}


def replace(old, new, how="String"):
    return step("Replace", pattern={how: old}, content=new)


BERT = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
NORMALIZERS = {
    **{
        name: step(name)
        for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt")
    },
    "strip": step("Strip", strip_left=True, strip_right=True),
    "strip right": step("Strip", strip_left=False, strip_right=True),
    "prepend": step("Prepend", prepend="x"),
    "replace a word": replace("the", "a"),
    "replace tabs": replace("\t", " "),
    "replace a rare letter": replace("\u00a0", " "),
    "squeeze": replace(" {2,}", " ", "Regex"),
    "replace digits": replace(r"\d", "0", "Regex"),
    "as bert": step("BertNormalizer", **BERT),
}
PRE_TOKENIZERS = {
    **{name: step(name) for name in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer")},
    "each digit": step("Digits", individual_digits=True),
    "numbers": step("Digits", individual_digits=False),
    "punctuation": step("Punctuation", behavior="Isolated"),
    "delimiter": step("CharDelimiterSplit", delimiter="-"),
    "split at e": step("Split", pattern={"String": "e"}, behavior="MergedWithNext", invert=False),
    "scripts": step("UnicodeScripts"),
}


def metaspace(scheme, split):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def around(single, vocab):
    parts = [
        {"Sequence" if p == "A" else "SpecialToken": {"id": p, "type_id": 0}}
        for p in single.split()
    ]
    named = {text: {"id": text, "ids": [vocab[text]], "tokens": [text]} for text in SPECIAL}
    pair = [*parts, {"Sequence": {"id": "B", "type_id": 1}}]
    return step("TemplateProcessing", single=parts, pair=pair, special_tokens=named)


class Case:
    """A checkpoint's tokenizer files, and what the converter is told."""

    def __init__(self, kind, size, files, pre=None):
        self.kind, self.files, self.pre, self.name = kind, files, pre, "tiny"
        files["config.json"] = CONFIGS[kind] | {"vocab_size": size, "eos_token_id": 1}
        files["config.json"] |= {"bos_token_id": 3, "pad_token_id": 0}
        if "tokenizer.json" in files:
            roles = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>", "bos": "<s>"}
            roles |= {"cls": "<s>", "sep": "</s>", "mask": "<|turn|>"} if kind == "bert" else {}
            settings = {f"{role}_token": text for role, text in roles.items()}
            settings |= {"chat_template": TEMPLATE} if kind in ("gpt2", "llama") else {}
            files["tokenizer_config.json"] = settings | {
                "tokenizer_class": "PreTrainedTokenizerFast"
            }

    @property
    def json(self):
        return self.files["tokenizer.json"]

    @property
    def ids(self):
        return {token["content"]: token["id"] for token in self.json["added_tokens"]}

    def first(self, stage, new):
        steps = [new, *filter(None, [self.json[stage]])]
        self.json[stage] = {"type": "Sequence", f"{stage.replace('_', '')}s": steps}

    def with_class(self, **settings):
        settings["tokenizer_class"] = f"{CLASSES[self.kind]}Tokenizer"
        self.files["tokenizer_config.json"] |= settings | (
            {"extra_ids": 0} if self.kind == "t5" else {}
        )

    def add_token(self, text, special):
        size = self.files["config.json"]["vocab_size"]
        entry = self.json["added_tokens"][0] | {"id": size, "content": text, "special": special}
        self.json["added_tokens"].append(entry)
        self.files["added_tokens.json"] = {text: size}
        self.files["config.json"]["vocab_size"] += 1

    def unreachable_word(self):
        """Lose the merge that makes a common word."""
        merges = self.json["model"]["merges"]
        merges[:] = [merge for merge in merges if "".join(merge) not in ("Ġthe", "▁the")]


class Trainer:
    def __init__(self, lines, size):
        self.lines, self.size = lines, size

    def pieces(self, kind, **options):
        import sentencepiece

        usual = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
        usual |= {"model_type": "unigram" if kind == "t5" else "bpe", "byte_fallback": kind != "t5"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(self.lines),
            model_writer=(model := io.BytesIO()),
            vocab_size=self.size,
            hard_vocab_limit=False,
            character_coverage=1,
            control_symbols=SPECIAL[4:],
            **{f"{role}_id": n for n, role in enumerate(("pad", "eos", "unk", "bos"))},
            minloglevel=2,
            num_threads=1,
            **usual | options,
        )
        size = len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))
        return Case(kind, size, {"tokenizer.model": model.getvalue()})

    def pieces_with_json(self, kind, **options):
        """A SentencePiece model, and a tokenizer.json that does the same."""
        from sentencepiece import sentencepiece_model_pb2
        from transformers.convert_slow_tokenizer import SpmConverter

        raw = self.pieces(kind, **options).files["tokenizer.model"]
        proto = sentencepiece_model_pb2.ModelProto.FromString(raw)
        vocab = [(piece.piece, piece.score) for piece in proto.pieces]
        vocab = vocab if kind == "t5" else {text: n for n, (text, _) in enumerate(vocab)}
        tokenizer = SpmConverter.build_tokenizer_from_spm_proto(proto, vocab)
        case = self._case(kind, tokenizer, "A </s>" if kind == "t5" else "<s> A")
        case.files["tokenizer.model"] = raw
        return case

    def byte_pairs(self, pre="gpt-2"):
        from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

        tokenizer, byte_level = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel
        steps = [byte_level(add_prefix_space=False, use_regex=pre not in RULES)]
        if pre in RULES:
            steps.insert(0, pre_tokenizers.Split(Regex(RULES[pre]), "isolated"))
        elif pre == "smollm":
            steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps) if steps[1:] else steps[0]
        tokenizer.decoder = decoders.ByteLevel()
        options = {"special_tokens": SPECIAL, "initial_alphabet": byte_level.alphabet()}
        trainer = trainers.BpeTrainer(vocab_size=self.size, show_progress=False, **options)
        tokenizer.train_from_iterator(self.lines, trainer)
        return self._case("gpt2", tokenizer, "A", pre)

    def word_pieces(self):
        from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        options = {"vocab_size": self.size, "special_tokens": SPECIAL, "show_progress": False}
        tokenizer.train_from_iterator(self.lines, trainers.WordPieceTrainer(**options))
        return self._case("bert", tokenizer, "<s> A </s>", "bert-bge")

    def _case(self, kind, tokenizer, single, pre=None):
        tokenizer.add_special_tokens(SPECIAL)
        whole = json.loads(tokenizer.to_str())
        whole["post_processor"] = around(single, tokenizer.get_vocab())
        return Case(kind, tokenizer.get_vocab_size(), {"tokenizer.json": whole}, pre)


def changes(kind):
    """Each change to a checkpoint that has tokenizer.json, by name."""

    def stage(name, new):
        return lambda case: case.json.update({name: new})

    def option(part, **values):
        return lambda case: case.json[part].update(values)

    def token(text, **values):
        return lambda case: case.json["added_tokens"][case.ids[text]].update(values)

    def phi_3(case):
        for text in SPECIAL[:2] + SPECIAL[4:5]:
            token(text, rstrip=True)(case)

    found = {"unchanged": lambda case: None, "its class": Case.with_class}
    for name, steps in (("normalizer", NORMALIZERS), ("pre_tokenizer", PRE_TOKENIZERS)):
        found |= {f"{name} {n}": lambda c, a=name, b=new: c.first(a, b) for n, new in steps.items()}
    for single in ("A", "<s> A", "A </s>", "<s> A </s>", "<|turn|> A", "<s> <|turn|> A", "A <pad>"):
        name = f"adds {single.replace('/', '-')}"
        found[name] = lambda c, s=single: c.json.update(post_processor=around(s, c.ids))
    for name in ("lstrip", "rstrip", "single_word", "normalized"):
        for which, text in (("end", "</s>"), ("turn", "<|turn|>"), ("padding", "<pad>")):
            found[f"{which} with {name}"] = token(text, **{name: True})
    settings = {
        "add_bos_token": (True, False),
        "add_eos_token": (True, False),
        "legacy": (True, False),
    }
    settings |= {"add_prefix_space": (True, False), "clean_up_tokenization_spaces": (True,)}
    settings |= {"do_lower_case": (False,), "strip_accents": (False,), "padding_side": ("left",)}
    settings |= {"tokenize_chinese_chars": (False,), "split_special_tokens": (True,)}
    for name, values in settings.items():
        for value in values:
            found[f"class with {name} {value}"] = lambda c, s={name: value}: c.with_class(**s)
    for name in ("add_bos_token", "add_eos_token", "add_prefix_space"):
        found[f"{name} alone"] = lambda c, n=name: c.files["tokenizer_config.json"].update(
            {n: True}
        )
    truncation = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    found |= {
        "truncation": stage("truncation", truncation),
        "no normalizer": stage("normalizer", None),
        "an added word": lambda case: case.add_token("HTTPServer", False),
        "an added tag": lambda case: case.add_token("</a>", False),
        "an added marker": lambda case: case.add_token("<|tool|>", True),
        "named Delphi-3B": lambda case: setattr(case, "name", "Delphi-3B"),
        "Phi-3 under another name": phi_3,
        "Phi-3": lambda case: (phi_3(case), setattr(case, "name", "Phi-3")),
    }
    if kind in ("llama", "t5"):
        for scheme in ("always", "first", "never"):
            for split in (True, False):
                found[f"metaspace {scheme} {split}"] = stage(
                    "pre_tokenizer", metaspace(scheme, split)
                )
        found["other fallback"] = option("model", byte_fallback=kind == "t5")
    if kind in ("gpt2", "llama"):
        found["dropout"] = option("model", dropout=0.3)
        found["fused unknowns"] = option("model", unk_token="<unk>", fuse_unk=True)
        found["ignore_merges"] = option("model", ignore_merges=True)
        found["a lost merge"] = Case.unreachable_word
        found["merges reversed"] = lambda case: case.json["model"]["merges"].reverse()
    if kind == "llama":
        found["no tokenizer.model"] = lambda case: case.files.pop("tokenizer.model")
    if kind == "gpt2":
        found["a space first"] = option("pre_tokenizer", add_prefix_space=True)
        found["no splitting"] = option("pre_tokenizer", use_regex=False)
        found["trimmed offsets"] = option("pre_tokenizer", trim_offsets=False)
        found["word suffix"] = option("model", end_of_word_suffix="</w>")
    if kind == "bert":
        found |= {f"no {name}": option("normalizer", **{name: False}) for name in BERT}
        found["only lowercase"] = stage("normalizer", step("Lowercase"))
        found["cased with no accents"] = option("normalizer", lowercase=False, strip_accents=True)
        found["only spaces split"] = stage("pre_tokenizer", step("WhitespaceSplit"))
        found["short words"] = option("model", max_input_chars_per_word=8)
        found["long words"] = option("model", max_input_chars_per_word=200)
        found["another prefix"] = option("model", continuing_subword_prefix="@@")
        found["another unknown"] = option("model", unk_token="<pad>")
    return found


def cases(trainer):
    for kind in ("llama", "t5"):
        yield f"{kind} trained", trainer.pieces(kind)
        for name, options in TRAINING.items():
            yield f"{kind} trained {name}", trainer.pieces(kind, **options)
    for pre in ("smollm", *RULES):
        for whole_words in (False, True):
            for lost in (False, True):
                case = trainer.byte_pairs(pre)
                case.json["model"]["ignore_merges"] = whole_words
                if lost:
                    case.unreachable_word()
                yield f"gpt2 {pre}{' ignore_merges' * whole_words}{' lost merge' * lost}", case
    bases = {"gpt2": trainer.byte_pairs(), "bert": trainer.word_pieces()}
    bases |= {kind: trainer.pieces_with_json(kind) for kind in ("llama", "t5")}
    for kind, base in bases.items():
        for name, change in changes(kind).items():
            change(case := copy.deepcopy(base))
            yield f"{kind} {name}", case
    yield "t5 as published", trainer.pieces_with_json("t5", **TRAINING["default normalizer"])


def write(case, folder):
    import conversion
    import numpy as np
    from safetensors.numpy import save_file

    from tests.support.convert_tiny import convert

    folder.mkdir()
    for name, content in case.files.items():
        raw = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(raw)
    conversion.TextModel.get_vocab_base_pre = lambda *_: case.pre
    with contextlib.redirect_stderr(io.StringIO()):
        convert(folder, "model.gguf", "--vocab-only", "--model-name", case.name)
    save_file({"unused": np.zeros(1, np.float32)}, folder / "model.safetensors")


def reference_ids(folder, texts):
    """The ids of each text, and those of the first with the tokens that are added to a prompt."""
    import sentencepiece
    import transformers

    if not (folder / "tokenizer.json").exists():  # SentencePiece neither adds nor parses specials
        model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        return {"ids": dict(zip(texts, model.encode(texts), strict=True)), "prompt": None}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [*texts, CHAT]
    ids = tokenizer(texts, add_special_tokens=False)["input_ids"]
    return {"ids": dict(zip(texts, ids, strict=True)), "prompt": tokenizer(texts[0])["input_ids"]}


def main(output, seed):
    logging.basicConfig(level=logging.CRITICAL)
    texts, chosen = json.loads(Path(output, "texts.json").read_text()), random.Random(seed)
    lines = chosen.sample(texts["prose"], len(texts["prose"]) * 2 // 3) + texts["ordinary"] * 3
    for name, case in cases(Trainer(lines, chosen.randrange(600, 900))):
        folder = Path(output, name)
        try:
            write(case, folder)
            (folder / "ids.json").write_text(json.dumps(reference_ids(folder, texts["samples"])))
        except Exception as error:  # the converter or transformers refuses it
            print(f"{name}: left out, {error!r:.100}")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
