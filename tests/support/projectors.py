"""Projectors of any type that llama.cpp loads: sound ones, and bare ones that only load."""

import re

import numpy as np

from tests.projectors.samples import laid_out
from tests.support.llama import ask
from tests.support.tiny import Tiny

_SIZES = {"embedding_length": 32, "feed_forward_length": 64, "block_count": 0, "projection_dim": 7}
_SIZES |= {"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-6}
_BY_SENSE = {
    "vision": {"image_size": 28, "patch_size": 14, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "audio": {"num_mel_bins": 128},
}
# llama.cpp uses these without asking whether they are there.
_UNASKED = {
    "mlp": ("mm.0.weight", "mm.0.bias", "mm.2.weight", "mm.2.bias"),
    "yasa2": ("v.patch_embd.weight",),
    "lfm2a": ("a.position_embd.weight",),
}


def sound_projector(name):
    """One of the samples that libmtmd runs, for a model of width 128."""
    model, random = laid_out(name), np.random.default_rng(0)
    tensors = {
        name: random.uniform(0.5, 1, dims[::-1]).astype("f2" if name in model.types else "f4")
        for name, dims in model.tensors.items()
    }
    return Tiny(dict(model.keys), tensors)


def bare_projector(kind, sense, tensors=()):
    keys = {"general.architecture": "clip", f"clip.has_{sense}_encoder": True}
    keys["clip.projector_type"] = kind
    keys |= {f"clip.{sense}.{name}": value for name, value in (_SIZES | _BY_SENSE[sense]).items()}
    projector = Tiny(keys)
    for name in (*_UNASKED.get(kind, ()), *tensors):
        _add(projector, name)
    if kind == "mimovl":
        keys |= {"clip.vision.block_count": 1, "clip.vision.wa_pattern_mode": [0]}
    return projector


def _add(projector, name):
    """Every axis of every tensor has a size of its own."""
    size = 9 + 2 * len(projector.tensors)
    projector.tensors[name] = np.ones((size + 1, size), np.float32)


def load_projector(path, base):
    """Whether llama.cpp takes the two together, and its log."""
    status, log = ask("projector_driver.c", path, base)
    return status == 0, log


def complete(projector, path, base, load=load_projector):
    """Gives the last answer."""
    while True:
        loads, log = load(projector.write(path), base)
        tensor = re.search(r"unable to find tensor (\S+)", log)
        key = re.search(r"Key not found: (\S+)", log)
        if tensor and tensor[1] not in projector.tensors:
            _add(projector, tensor[1])
        elif key and key[1] not in projector.keys:
            projector.keys[key[1]] = [0] if key[1].endswith(("indexes", "layer")) else 2
        else:
            return loads, log
