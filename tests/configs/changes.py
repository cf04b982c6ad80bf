"""The values that are tried for each field of a transformers config."""

import dataclasses
import re

LEFT_OUT = "<left out>"
# These name the model, or say what form a forward pass returns its result in.
NOT_CHANGED = re.compile(
    r"architectures|model_type|transformers_version|_name_or_path|dtype|return_dict|vocab_size"
    r"|(vision|audio|vq|text)_config|vocabulary_map|id2label|label2id"
)
ACTIVATIONS = ["silu", "swish", "relu", "relu2", "gelu", "gelu_new", "gelu_pytorch_tanh"]
WORDS = [
    ["sliding_attention", "full_attention"],
    ["chunked_attention", "full_attention"],
    ["linear_attention", "full_attention"],
    ["conv", "full_attention"],
    ["mamba", "attention"],
    ["dense", "sparse"],
    ["full", "shared"],
    ["softmax", "sigmoid"],
    ["greedy", "group_limited_greedy"],
    ["cls", "mean"],
    ["relu", "gated-gelu", "gated-silu", "gelu"],
    ["rms_norm", "layer_norm"],
    ["rope", "nope"],
    ["average", "sum"],
]
# For a field whose value does not suggest others.
BY_NAME = {
    "position_embedding_type": ["rope", "nope"],
    "use_bidirectional_attention": [True, "all", "vision"],
    "time_step_limit": [[0.0, 0.3], [0.5, 100.0]],
    "ffn_act_fn": [{"name": "gelu"}],
    "mlp_only_layers": [[0], [1]],
    "problem_type": ["regression"],
    "logit_scale": [0.5, 2.0],
}


def changes(config, saved, rng, path=()):
    """Yield the path of each field, and values for it in the order to try them."""
    types = {field.name: str(field.type) for field in dataclasses.fields(config)}
    own, current = vars(type(config)()), vars(config)
    for field in sorted(types):
        name = next((each for each in _spellings(config, field) if each in saved), field)
        value = saved.get(name, current.get(field))
        if name in ("text_config", "attn_config", "ffn_config"):
            yield from changes(current[name], value, rng, (*path, name))
        elif name == "rope_parameters" and value:
            yield from _rope_changes((*path, name), value, rng)
        elif not NOT_CHANGED.fullmatch(name):
            options = _values(name, value, types[field], rng)
            yield (*path, name), rng.sample(options, len(options))
            default = own.get(field)
            small = not isinstance(default, int) or default < 40 or "window" in name
            if name in saved and default != value and small and "layers" not in name:
                yield (*path, name), [LEFT_OUT]


def defaults(config, saved):
    """Return the names of the fields that have their class's default."""
    own = vars(type(config)())
    fields = (field.name for field in dataclasses.fields(config))
    same = (name for name in fields if name in saved and own.get(name) == saved[name])
    return [name for name in same if not NOT_CHANGED.fullmatch(name)]


def _spellings(config, field):
    yield field
    for pair in config.attribute_map.items():
        yield from pair if field in pair else ()


def _values(name, value, annotation, rng):
    if name in BY_NAME:
        return [each for each in BY_NAME[name] if each != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float) or (isinstance(value, int) and "float" in annotation):
        if "eps" in name:
            return [0.01, 0.1]
        return [value * 0.5, value * 2.0] * (value < 5) or [0.5, 1.5] if value else [0.1, 0.3]
    if isinstance(value, int):
        if re.search("window|chunk|floor|distance", name) or value > 512:
            return [each for each in (8, 16, 24) if each != value]
        return sorted({value * 2, value // 2, value + (value < 8)} - {value, 0}) or [1]
    if isinstance(value, str):
        words = ACTIVATIONS if re.search("act(_|$|iv)", name) else _like(value)
        return [word for word in words or re.findall(r"'(\w+)'[],]", annotation) if word != value]
    if isinstance(value, list):
        return [
            [*value[:n], other, *value[n + 1 :]]
            for n in rng.sample(range(len(value)), min(2, len(value)))
            for other in _values(name, value[n], "", rng)
        ]
    if value is None:
        kinds = {"bool": [True, False], "float": [0.5, 1.5], "int": [8, 16, 2, 1]}
        return next((values for kind, values in kinds.items() if kind in annotation), [])
    return []


def _like(word):
    return next((words for words in WORDS if word in words), [])


def _rope_changes(path, rope, rng):
    if "rope_theta" not in rope:
        for name, inner in rope.items():
            if isinstance(inner, dict):
                yield from _rope_changes((*path, name), inner, rng)
        return
    for name, value in rope.items():
        if name == "rope_theta":
            yield (*path, name), [rng.choice([500.0, 2000.0])]
        elif options := _values(name, value, "", rng):
            yield (*path, name), rng.sample(options, len(options))
    if "partial_rotary_factor" not in rope:
        yield (*path, "partial_rotary_factor"), [0.5]
    if rope.get("rope_type") != "default":
        return
    factor = {"factor": rng.choice([2.0, 4.0])}
    yarn = {"rope_type": "yarn", "original_max_position_embeddings": 64} | factor
    extras = [{"attention_factor": 1.5}, {"beta_fast": 4.0}, {"beta_slow": 4.0}]
    extras += [{"truncate": False}, {"mscale": 1.0, "mscale_all_dim": 0.5}]
    llama3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    kinds = [{"rope_type": "linear"} | factor, {"rope_type": "dynamic"} | factor, yarn]
    kinds += [yarn | llama3, yarn | rng.choice(extras)]
    for kind in rng.sample(kinds, 3):
        yield path, [rope | kind]
