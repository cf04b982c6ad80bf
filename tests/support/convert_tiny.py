"""Makes tiny random transformers checkpoints, and converts them with llama.cpp's converter.

Run it with the converter's Python, which has torch:

    CONVERTER/bin/python -m tests.support.convert_tiny MODELS/hf OUTPUT [NAME ...]

OUTPUT/NAME/ gets the checkpoint, model.gguf (F16) and, for some, mmproj.gguf. The converter
accepts only byte-pair tokenizers that it knows, so those are borrowed from MODELS/hf.
"""

import functools
import io
import json
import logging
import os
import random
import shutil
import string
import subprocess
import sys
import traceback
from pathlib import Path

from tests.support.stock_models import ABSENT, STOCK_MODELS

IMAGE_PROCESSOR = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.25] * 3, "image_seq_length": 4}
BORROWED = {
    "bpe": ("SmolLM2-135M-Instruct", 49152),
    "wordpiece": ("all-MiniLM-L6-v2", 30522),
    "unigram": ("t5-small", 32128),
}
TRAINED_SIZE = 384
# The converter looks these up.
ADDED = {"glm": ["[gMASK]", "<|user|>", "<|observation|>"], "pixtral": ["[IMG_BREAK]"]}
# The converter's package bundles a gguf that lacks these, and so cannot import the modules that
# name them. Only other models in those modules use them.
UNDEFINED = {
    "MODEL_ARCH": ("HY_V3", "MINIMAXM3"),
    "MODEL_TENSOR": ("DSPARK_CONF_PROJ", "DSPARK_MARKOV_W1", "DSPARK_MARKOV_W2"),
}
KEPT_ON_CLASS = ("_alpha_n", "_alpha_p", "_beta", "_eps", "_experts_cache")
KEPT_ON_CLASS += ("_altup_proj", "_altup_unembd")


def stock_conversions(models, folder):
    """For a test: the folder of every conversion. Those in GGUFSCOPE_CORPUS are kept for reuse."""
    folder = Path(os.environ.get("GGUFSCOPE_CORPUS", folder)).resolve()
    if absent := [name for name in STOCK_MODELS if not (folder / name / "model.gguf").exists()]:
        python = Path(os.environ["GGUFSCOPE_CONVERTER"], "bin", "python")
        command = [python, "-m", __name__, models / "hf", folder, *absent]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return folder


@functools.cache
def trained_tokenizer(leading_space=True):
    import sentencepiece

    letters, model = random.Random(0), io.BytesIO()
    lines = ("".join(letters.choices(string.ascii_lowercase + "    ", k=60)) for _ in range(200))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        vocab_size=TRAINED_SIZE,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=leading_space,
        control_symbols=["<|endoftext|>"],  # llama.cpp looks it up in any model named phi3
        minloglevel=2,
    )
    return model.getvalue()


def write_tokenizer(kind, checkpoints, folder, leading_space=True):
    """Put a tokenizer in `folder`, and return its size."""
    if kind in ADDED:
        size = write_tokenizer("bpe", checkpoints, folder)
        add_special_tokens(folder, ADDED[kind], size)
        return size + len(ADDED[kind])
    if kind in BORROWED:
        name, size = BORROWED[kind]
        for pattern in ("tokenizer*.json", "spiece.model", "vocab.txt"):
            for file in (checkpoints / name).glob(pattern):
                shutil.copy(file, folder)
        return size
    (folder / "tokenizer.model").write_bytes(trained_tokenizer(leading_space))
    if kind == "fallback":  # the same pieces, as a tokenizer.json with byte fallback
        import transformers

        options = {"add_prefix_space": leading_space, "add_bos_token": True}
        transformers.LlamaTokenizer.from_pretrained(folder, **options).save_pretrained(folder)
        (folder / "tokenizer.model").unlink()
    return TRAINED_SIZE


def add_special_tokens(folder, tokens, first):
    paths = folder / "tokenizer.json", folder / "tokenizer_config.json"
    tokenizer, settings = (json.loads(path.read_text()) for path in paths)
    for number, token in enumerate(tokens, first):
        entry = settings["added_tokens_decoder"]["0"] | {"content": token}
        settings["added_tokens_decoder"][str(number)] = entry
        tokenizer["added_tokens"].append(entry | {"id": number})
    for path, content in zip(paths, (tokenizer, settings), strict=True):
        path.write_text(json.dumps(content))


def write_checkpoint(stock, checkpoints, folder):
    import torch
    import transformers

    from tests.support import checkpoint_edits

    leading_space = not stock.model_class.startswith("Gemma")  # as the converter has it
    text = {"vocab_size": write_tokenizer(stock.tokenizer, checkpoints, folder, leading_space)}
    if stock.tokenizer not in ("wordpiece", "unigram"):
        text |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    options = json.loads(json.dumps(stock.options))  # transformers changes what it is given
    inner = options.get("text_config", options)
    inner |= text | inner
    model_class = getattr(transformers, stock.model_class)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**options))
    with torch.no_grad():
        for name, tensor in model.state_dict().items():  # norms and biases start out constant
            if tensor.is_floating_point() and not name.endswith(".eps"):
                tensor += 0.02 * torch.randn_like(tensor)
    model.to(
        torch.bfloat16 if stock.tokenizer in ("bpe", *ADDED) else torch.float32
    ).save_pretrained(folder)
    with checkpoint_edits.config_of(folder) as config:
        config |= stock.published
        for name in [name for name, value in config.items() if value is ABSENT]:
            del config[name]
    for edit in stock.edit.split():
        getattr(checkpoint_edits, edit)(folder)
    if stock.projector:
        (folder / "preprocessor_config.json").write_text(json.dumps(IMAGE_PROCESSOR))


def define_missing_names():
    import gguf

    for enum, names in UNDEFINED.items():
        for name in names:
            if not hasattr(getattr(gguf, enum), name):
                setattr(getattr(gguf, enum), name, name)


def convert(folder, filename, *flags):
    import convert_hf_to_gguf
    from conversion import ModelBase, ModelType

    define_missing_names()
    for kind in ModelBase._model_classes[ModelType.TEXT].values():
        # These are kept on the class, and would reach the next model.
        kind.no_mtp = False
        for name in KEPT_ON_CLASS:
            getattr(kind, name, {}).clear()
    target = str(folder / filename)
    sys.argv = ["convert", str(folder), "--outtype", "f16", "--outfile", target, *flags]
    convert_hf_to_gguf.main()


def main(checkpoints, output, *names):
    logging.basicConfig(level=logging.WARNING)
    failed = []
    for name in names or STOCK_MODELS:
        stock, folder = STOCK_MODELS[name], Path(output, name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            write_checkpoint(stock, Path(checkpoints), folder)
            if stock.projector:
                convert(folder, "mmproj.gguf", "--mmproj")
            # llama.cpp strips the space after special tokens if the name has "phi3".
            renamed = ("--model-name", "tiny") * ("phi3" in name)
            convert(folder, "model.gguf", *stock.flags, *renamed)
        except (Exception, SystemExit):
            print(f"{name}:", traceback.format_exc(), file=sys.stderr)
            failed.append(name)
    return f"could not convert: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
