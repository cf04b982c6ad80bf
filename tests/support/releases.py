"""Folders of quants of one tiny model, and what `check` says of each file in them."""

from pathlib import PurePath

import gguf
import numpy as np

from tests.support.running import cli
from tests.support.tiny import Tiny, build_tiny, quantized


def quant(model, label):
    """With the matrices in one of the types that the gguf package can write."""
    kind = gguf.GGMLQuantizationType[label]
    keys = model.keys | {"general.file_type": int(gguf.LlamaFileType[f"MOSTLY_{label}"])}
    tensors = {n: quantized(v, kind) if v.ndim > 1 else v for n, v in model.tensors.items()}
    return Tiny(keys, tensors)


def trained(model, step=0.02, norms=True):
    """The same model a little later. Without `norms` it is like a merged LoRA."""
    noise = np.random.default_rng(1).standard_normal
    tensors = {
        name: v + np.float32(step * v.std()) * noise(v.shape, np.float32)
        for name, v in model.tensors.items()
        if norms or v.ndim > 1
    }
    return Tiny(dict(model.keys), model.tensors | tensors)


def write_quants(folder, labels, model=None, stem="m"):
    folder.mkdir(parents=True, exist_ok=True)
    model = model or build_tiny("llama")
    return [quant(model, label).write(folder / f"{stem}-{label}.gguf") for label in labels.split()]


def by_file(*arguments):
    report = cli("check", *arguments, "--strict", "--json").json
    return {PurePath(model["source"]).name: model for model in report["models"]}


def faults_by_file(*arguments):
    """The errors and warnings of the files that have any."""
    found = {
        name: [finding for finding in model["findings"] if finding["severity"] != "note"]
        for name, model in by_file(*arguments).items()
    }
    return {name: findings for name, findings in found.items() if findings}


def the_fault(arguments, file, rule, *words):
    """Assert that only this file has a fault, and only this one."""
    found = faults_by_file(*arguments)
    assert {name: [f["rule"] for f in own] for name, own in found.items()} == {file: [rule]}, found
    [finding] = found[file]
    for word in words:
        assert word in finding["message"], finding["message"]
    return finding


def skips(model):
    return {skip["rule"]: skip["reason"] for skip in model["skipped"]}
