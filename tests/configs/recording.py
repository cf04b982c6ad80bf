"""A sample of the measured cases, as settings and keys alone, with what the run showed."""

import json
import random
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ggufscope.compare.checkpoint.files import open_either
from tests.configs.judging import cases, faults, outcome

PATH = Path(__file__).with_name("recorded.json")
# Their verdicts need no tensors.
MODELS = """llama mistral afmoe smollm3 granitemoe olmo3 olmoe phi3 qwen2moe qwen3moe qwen35
gemma2 gemma3 gpt2 bloom falcon mpt starcoder2 cohere2 dbrx nemotron_h_moe minicpm3 deepseek2
ministral3 falcon_mamba mamba2 lfm2moe bert modern-bert"""
WEIGHTS = "model.safetensors"
AGREEING = 3
"""How many are kept for each model, beside the unchanged one and all that disagree."""


def read():
    return json.loads(PATH.read_text())


def write(folder):
    PATH.write_text(
        "[\n" + ",\n".join(json.dumps(_model(folder / n)) for n in MODELS.split()) + "\n]\n"
    )


def _model(folder):
    """Each case is its changes to the first. Those that `diff` gets wrong are left out."""
    first, *others = cases(folder)
    random.Random(0).shuffle(others)
    architecture, config, keys, tensors = _sides(first)
    found = {"agrees": [], "disagrees": []}
    for case in others:
        run = outcome(case)["outcome"]
        wanted = run == "disagrees" or (run == "agrees" and len(found[run]) < AGREEING)
        if not (wanted and (case / WEIGHTS).samefile(first / WEIGHTS)):
            continue
        _, own_config, own_keys, own_tensors = _sides(case)
        tensorless = own_tensors == tensors and "llama3" not in json.dumps(own_config)
        if tensorless and (run == "agrees") != bool(faults(case)):
            found[run].append([_changes(config, own_config), _changes(keys, own_keys)])
    found["agrees"].append([{}, {}])
    return {
        "model": folder.name,
        "architecture": architecture,
        "config": config,
        "keys": keys,
    } | found


def _sides(case):
    config = json.loads((case / "config.json").read_text())
    del config["architectures"]  # so that the tensors are not asked for
    with ExitStack() as closing:
        model = open_either(str(case / "model.gguf"), closing)
        keys = {
            key.removeprefix(f"{model.architecture}."): np.asarray(field.value).tolist()
            for key, field in model.fields.items()
            if key.startswith(f"{model.architecture}.") or key.endswith("token_type_count")
        }
        return model.architecture, config, keys, list(model.tensors_by_name)


def _changes(old, new):
    """Return what is set, and what is removed as "-NAME"."""
    changed = {name: value for name, value in new.items() if name not in old or old[name] != value}
    return changed | {f"-{name}": None for name in old if name not in new}


def apply(old, changes):
    merged = old | changes
    return {k: v for k, v in merged.items() if not k.startswith("-") and f"-{k}" not in changes}
