"""What follows a model's last block: pooling, Dense modules, a classifier or the head."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gguf import GGUFValueType, PoolingType

from ggufscope.architectures import keys
from ggufscope.architectures.formula import LABELS
from ggufscope.compare.checkpoint.accounting import unknown_settings
from ggufscope.compare.checkpoint.config import ConfigScope, mapping
from ggufscope.compare.checkpoint.decoding import tensor_ref
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.metadata.items import (
    DiffItem,
    setting_item,
)
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.formats.safetensors import read_any_json, read_entries
from ggufscope.model.edits import Edit
from ggufscope.model.model import Model
from ggufscope.text import listing, shorten

_POOLINGS = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}
_POOLING_NAMES = {kind.value: kind.name.lower() for kind in PoolingType}
# The first is the model itself. llama.cpp's tools normalize by default.
_NEED_NOTHING = ("Transformer", "Normalize", "Dropout")
# In the order that llama.cpp applies them.
_DENSE_TENSORS = ("dense_2", "dense_3")
_MAX_MODULES = 16
_MODULE_SETTINGS = {
    "Pooling": r"pooling_mode(_.*)? (word_)?embedding_dimension include_prompt",
    "Dense": r"(in|out)_features bias activation_function module_(in|out)put_name",
}
_WILL_DIFFER = "so embeddings will differ"


@dataclass(slots=True)
class Modules:
    """What a sentence-transformers folder adds to its model."""

    expected: dict[str, TensorRef] = field(default_factory=dict)
    items: list[DiffItem] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)
    """The GGUF's tensors whose source cannot be read."""


def compare_modules(checkpoint: Checkpoint, scope: ConfigScope) -> Modules:
    found, pooling = Modules(), scope.parameters[keys.POOLING_TYPE]
    source = checkpoint.open("modules.json") if checkpoint.filenames else None
    if pooling.value == PoolingType.RANK:
        return found
    if source is None:
        if pooling.key in scope.parameters.model.fields and pooling.value != PoolingType.NONE:
            message = "no modules.json gives the pooling; name the checkpoint's whole folder"
            found.items.append(setting_item(pooling.key, "not-verified", message))
        return found
    listed = read_any_json(source)
    if not isinstance(listed, list) or len(listed) > _MAX_MODULES:
        message = f"it is not a list of at most {_MAX_MODULES} modules"
        return Modules(items=[setting_item(source.filename, "not-verified", message)])
    tensors = iter(_DENSE_TENSORS)
    for module in map(mapping, listed):
        kind, path = str(module.get("type")).rpartition(".")[2], str(module.get("path"))
        if kind in _NEED_NOTHING:
            continue
        config = checkpoint.json(f"{path}/config.json") if kind in ("Pooling", "Dense") else None
        if config is None:
            message = f"this {shorten(kind)} module is not known here, or has no config.json"
            found.items.append(setting_item(shorten(path), "not-verified", message))
            continue
        filename = f"{shorten(path)}/config.json"
        found.items += unknown_settings(filename, config, _MODULE_SETTINGS[kind])
        if kind == "Pooling":
            found.items.append(_pooling(pooling.key, pooling.value, path, config))
            # Only a mean takes in the prompt's own tokens.
            if config.get("include_prompt") is False and pooling.value == PoolingType.MEAN:
                message = f"{filename} leaves a prompt's tokens out of the mean, and llama.cpp "
                message += f"cannot, {_WILL_DIFFER} for any text with a prompt"
                found.items.append(setting_item("include_prompt", "differs", message))
        else:
            _dense(found, scope.parameters.model, checkpoint, path, config, next(tensors, ""))
    return found


def _pooling(key: str, value: Any, path: str, config: dict[str, Any]) -> DiffItem:
    prefix, mode = "pooling_mode_", config.get("pooling_mode")
    modes = [
        name.removeprefix(prefix) for name in config if name.startswith(prefix) and config[name]
    ]
    if mode:
        modes = [*map(str, mode if isinstance(mode, list) else [mode])]
    if not modes:
        return setting_item(key, "not-verified", f"{path}/config.json names no pooling mode")
    both = f"the GGUF has {_POOLING_NAMES.get(value, value)}, and {path} has "
    both += shorten(" and ".join(modes))
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        return setting_item(key, "differs", f"{both}, which llama.cpp cannot do, {_WILL_DIFFER}")
    if (wanted := _POOLINGS[modes[0]]) == value:
        return setting_item(key, "matches", both)
    remedy = f"unless llama.cpp is run with --pooling {wanted.name.lower()}"
    item = setting_item(key, "differs", f"{both}, {_WILL_DIFFER} {remedy}")
    return item.fixed_by(Edit.set(key, GGUFValueType.UINT32, wanted.value))


def _dense(
    found: Modules, model: Model, checkpoint: Checkpoint, path: str, config: dict[str, Any], to: str
) -> None:
    if f"{to}.weight" not in model.tensors_by_name:
        message = f"the GGUF lacks this Dense module, {_WILL_DIFFER}"
        found.items.append(setting_item(path, "differs", message))
        return
    # Tanh is sentence-transformers' default.
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation != "Identity":
        message = f"llama.cpp does not apply this module's {shorten(activation)}, {_WILL_DIFFER}"
        found.items.append(setting_item(path, "differs", message))
    if source := checkpoint.open(f"{path}/model.safetensors"):
        for entry in read_entries(source):
            ref = tensor_ref(source, entry, f"{path}/{entry.name}")
            found.expected[entry.name.replace("linear", to)] = ref
    else:
        found.unread |= {f"{to}.weight", f"{to}.bias"}


def compare_classifier(expected: dict[str, TensorRef], scope: ConfigScope) -> Iterator[DiffItem]:
    model = scope.parameters.model
    head = {name: ref for name, ref in expected.items() if name.startswith("cls.")}
    if lacking := [ref.sources[0] for n, ref in head.items() if n not in model.tensors_by_name]:
        message = f"the GGUF lacks {listing(lacking)}, which the head needs, so scores will differ"
        yield setting_item("classifier", "differs", message)
    key, named = f"{model.architecture}.{LABELS.name}", mapping(scope.config.raw.get("id2label"))
    stored = model.strings(key)
    if stored is not None and named and any("classifier" in s.sources[0] for s in head.values()):
        wanted = [str(named.get(str(number))) for number in range(len(named))]
        labels = [listing([*map(shorten, each)]) for each in (stored, wanted)]
        message = "the GGUF has {}, and id2label has {}".format(*labels)
        item = setting_item(key, "matches" if list(stored) == wanted else "differs", message)
        # llama.cpp sizes the classifier by the number of labels.
        complete = all(str(n) in named for n in range(len(named))) and len(stored) == len(wanted)
        yield item.fixed_by(Edit.set(key, GGUFValueType.STRING, wanted)) if complete else item


def compare_head(expected: dict[str, TensorRef], scope: ConfigScope) -> Iterator[DiffItem]:
    """Say why it matters that the checkpoint's output matrix is not where the GGUF needs it."""
    model = scope.parameters.model
    if "output.weight" in model.tensors_by_name or "cls.output.weight" in model.tensors_by_name:
        return
    if head := expected.get("output.weight"):
        spec = scope.parameters.spec
        remedy = "Convert it again"
        if spec and all(tensor.name != "output.weight" for tensor in spec.tensors):
            remedy = f"No {model.architecture} file can hold one: train it with the two tied"
        message = (
            "the checkpoint's head is not its token embedding, and the GGUF has none, so "
            f"llama.cpp uses the embedding. {remedy}"
        )
        yield setting_item(head.sources[0], "differs", message)
