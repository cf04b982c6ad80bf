"""Prints config_classes.json: the fields of each transformers config class, with their defaults.

The converter's Python runs this, and is given the folder of the stock conversions.
"""

import dataclasses
import json
import math
import re
import sys
from pathlib import Path

import transformers

from tests.support.stock_models import STOCK_MODELS

NESTED = ("attn_config", "ffn_config")


def architecture(folder):
    """The stock reader would take a second for each file's tokens."""
    with (folder / "model.gguf").open("rb") as file:
        return re.search(rb"([\w-]+)\.block_count", file.read(4096))[1].decode()


def fields(kind):
    """A default of None stands for one that is worked out from others, or for "off"."""
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    made, found = vars(kind()), {}
    for field in dataclasses.fields(kind):
        name, value = field.name, field.default
        if name in NESTED:
            found |= {f"{name}.{key}": v for key, v in fields(type(made[name])).items()}
        elif name not in common and not name.endswith("_token_id") and "drop" not in name:
            if isinstance(value, tuple):
                value = [item if math.isfinite(item) else None for item in value]
            found[name] = None if value is dataclasses.MISSING else value
    if rope := made.get("rope_parameters"):
        full = dict(rope.get("full_attention", rope))
        found["rope_theta"] = full.pop("rope_theta")
        if "partial_rotary_factor" in full:
            found["partial_rotary_factor"] = full.pop("partial_rotary_factor")
        if "sliding_attention" in rope:
            found["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        found["rope_parameters"] = None if full["rope_type"] == "default" else full
    return found


def main(corpus):
    classes = {}
    for name, stock in STOCK_MODELS.items():
        kind = getattr(transformers, stock.model_class).config_class
        names = [kind.model_type]
        if "text_config" in stock.options:
            kind = type(kind(**json.loads(json.dumps(stock.options))).text_config)
            own = "model_type" not in stock.options["text_config"]
            names = [kind.model_type, *names * own]
        entry = classes.setdefault(names[0], {"model_types": [], "architectures": []})
        for key, more in (
            ("model_types", names),
            ("architectures", [architecture(Path(corpus, name))]),
        ):
            entry[key] = [*dict.fromkeys(entry[key] + more)]
        entry["fields"] = fields(kind)
    print("[", ",\n".join(map(json.dumps, classes.values())), "]", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
