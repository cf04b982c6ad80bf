"""Makes the cases: a checkpoint, its stock conversion, and what transformers computes for it.

The converter's Python runs this. OUTPUT/MODEL/N/ gets config.json, model.safetensors, model.gguf,
expected.npy and case.json. Case 0 is the model unchanged.

The tokenizer is not what is measured, and a borrowed one would take most of the time. So every
conversion gets the same 384 tokens.
"""

import copy
import gc
import json
import logging
import os
import random
import re
import runpy
import shutil
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.configs.changes import LEFT_OUT, changes, defaults
from tests.configs.models import MENDED
from tests.support import checkpoint_edits
from tests.support.convert_tiny import TRAINED_SIZE, convert, trained_tokenizer
from tests.support.stock_models import ABSENT, STOCK_MODELS

SCRIPT = Path(__file__).parents[2] / "ggufscope/compare/run/torch_script.py"
run_model = runpy.run_path(str(SCRIPT))["run_model"]

NOISE = 0.15
TOKENS = 80
"""More than any window or original context that is tried."""
MAX_PARAMETERS = 20_000_000
TRIES = 3
SHARP_QUERIES = re.compile(r"q_norm\.weight|\.q\.weight")
"""Gemma 4 and T5 do not scale their attention, which would magnify llama.cpp's table for GELU."""
INFINITY = "__float__"
"""The key under which transformers writes a number that JSON lacks."""
LAYOUTS = ("with_spare_block", "with_mtp", "experts_by_input", "dense_as_mlp")
"""The edits that leave the model's function as it is."""


def use_one_vocabulary(folder):
    import conversion

    def set_vocab(self):
        self.hparams.pop("vocab_size_per_layer_input", None)  # Gemma 3n pads that to the tokens
        self._set_vocab_sentencepiece()
        if any(kind.__name__ == "BertModel" for kind in type(self).__mro__):
            self.gguf_writer.add_token_type_count(self.hparams.get("type_vocab_size", 1))

    prepare = conversion.TextModel.prepare_metadata

    def prepare_metadata(self, vocab_only):
        self.set_vocab = lambda: set_vocab(self)
        prepare(self, vocab_only)

    conversion.TextModel.prepare_metadata = prepare_metadata
    (folder / "tokenizer.model").write_bytes(trained_tokenizer())


def output_kind(model_class):
    if "Classification" in model_class:
        return "scores"
    if "T5For" in model_class:
        return "generation"
    return "logits" if "For" in model_class or "Head" in model_class else "embeddings"


class Maker:
    """Makes the cases of one stock model."""

    def __init__(self, name, output, seed):
        self.stock, self.folder, self.seed = STOCK_MODELS[name], output / name, seed
        self.rng = random.Random(f"{name} {seed}")
        self.model_class = getattr(transformers, self.stock.model_class)
        self.kind = output_kind(self.stock.model_class)
        self.ids = [self.rng.randrange(8, 320) for _ in range(TOKENS)]
        self.saved = {}
        self.count = 0

    def make_all(self, share):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        np.array(self.ids, np.int32).tofile(self.folder / "ids")
        base = self.base_config()
        if failure := self.make(base, "", None):
            raise RuntimeError(f"{self.folder.name}: {failure}")
        config = self.model_class.config_class.from_dict(copy.deepcopy(base))
        left_out = [name for name in defaults(config, base) if name not in self.stock.published]
        self.make({k: v for k, v in base.items() if k not in left_out}, "defaults", LEFT_OUT)
        for path, values in changes(config, base, self.rng):
            if self.rng.random() < share:
                tries = (
                    self.make(changed(base, path, v), ".".join(path), v) for v in values[:TRIES]
                )
                any(not failure for failure in tries)

    def base_config(self):
        options = copy.deepcopy(self.stock.options | MENDED.get(self.folder.name, {}))
        inner = options.get("text_config", options)
        tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        inner |= tokens | inner | {"vocab_size": TRAINED_SIZE}
        text = self.model_class.config_class(**options).to_json_string()
        config = json.loads(text, object_hook=lambda d: float(d[INFINITY]) if INFINITY in d else d)
        published = {k: v for k, v in self.stock.published.items() if k != "model_type"}
        config |= {"architectures": [self.stock.model_class]} | published
        return {name: value for name, value in config.items() if value is not ABSENT}

    def make(self, config, field, value):
        """Return why there is no such case, if transformers or the converter refuses it."""
        folder = self.folder / str(self.count)
        folder.mkdir()
        try:
            model = self.build(config)
            request = {"kind": self.kind, "folder": folder, "pooling": None}
            request["decoder_ids"] = self.ids
            expected = run_model(model, torch.tensor([self.ids]), request, None).numpy()
            if not np.isfinite(expected).all():
                raise ValueError("transformers gives NaN")
            self.save(model, config, folder)
        except (Exception, SystemExit) as error:
            shutil.rmtree(folder)
            return repr(error)
        np.save(folder / "expected.npy", expected)
        case = {"field": field, "value": value, "kind": self.kind}
        (folder / "case.json").write_text(json.dumps(case))
        self.count += 1
        return None

    def build(self, saved):
        """A tensor's values follow from its name and shape, so most cases share weights."""
        config = self.model_class.config_class.from_dict(copy.deepcopy(saved))
        config._attn_implementation = "eager"
        if hasattr(config, "_experts_implementation"):
            config._experts_implementation = "eager"
        with transformers.initialization.no_init_weights():
            model = self.model_class(config)
        if model.num_parameters() > MAX_PARAMETERS:
            raise ValueError("too large")
        model.tie_weights()
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and not name.endswith((".eps", ".beta")):
                source = torch.Generator().manual_seed(zlib.crc32(name.encode(), self.seed))
                tensor.normal_(0, NOISE, generator=source)
                if "norm" in name.lower() and tensor.dim() == 2:  # the converter keeps one head's
                    tensor[1:] = tensor[0]
                if not name.endswith("bias") and (tensor.dim() == 1 or "norm" in name.lower()):
                    tensor += 1
                if SHARP_QUERIES.search(name):
                    tensor /= 4
        return model.eval()

    def save(self, model, config, folder):
        tensors = model.state_dict()
        layout = (*((n, t.shape) for n, t in tensors.items()), len([*model.parameters()]))
        layout += tuple(float(t.sum()) for n, t in tensors.items() if n.endswith((".eps", ".beta")))
        if layout in self.saved and self.saved[layout].exists():
            os.link(self.saved[layout], folder / "model.safetensors")
        else:
            model.save_pretrained(folder)
            (folder / "generation_config.json").unlink(missing_ok=True)
            for edit in set(self.stock.edit.split()) & set(LAYOUTS):
                getattr(checkpoint_edits, edit)(folder)
        os.link(self.folder.parent / "tokenizer.model", folder / "tokenizer.model")
        if self.stock.model_class == "NomicBertModel":  # its converter asks for the type
            (folder / "tokenizer.json").write_text(json.dumps({"model": {"type": "WordPiece"}}))
        hidden = ["model_type"] * (self.stock.published.get("model_type") is ABSENT)
        path = folder / "config.json"
        path.write_text(json.dumps({k: v for k, v in config.items() if k not in hidden}))
        flags = [flag for flag in self.stock.flags if "sentence" not in flag]
        convert(folder, "model.gguf", *flags, "--outtype", "f32", "--no-lazy")
        path.write_text(json.dumps(config))
        self.saved.setdefault(layout, folder / "model.safetensors")


def changed(config, path, value):
    config = inner = copy.deepcopy(config)
    for name in path[:-1]:
        inner = inner[name]
    inner[path[-1]] = value
    if value == LEFT_OUT:
        del inner[path[-1]]
    return config


def main(output, seed, share, *names):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    output = Path(output)
    output.mkdir(parents=True, exist_ok=True)
    use_one_vocabulary(output)
    for name in names:
        gc.freeze()  # or each collection walks all of torch
        start, maker = time.process_time(), Maker(name, output, int(seed))
        with torch.no_grad():
            maker.make_all(float(share))
        print(f"{name}: {maker.count} cases in {time.process_time() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
