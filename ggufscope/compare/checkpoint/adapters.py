"""Compares a LoRA's GGUF with the PEFT folder that it was converted from."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gguf import Keys

from ggufscope.architectures import keys
from ggufscope.architectures.conversion import Conversion, Transpose
from ggufscope.architectures.converting import options
from ggufscope.compare.checkpoint.config import Config, ConfigScope
from ggufscope.compare.checkpoint.pairing import PERMUTED, Pairer, Pairing, after_step
from ggufscope.compare.metadata.items import (
    DiffItem,
    SettingValues,
    hyperparameter_item,
    setting_item,
)
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.refs import TensorRef, tensor_refs
from ggufscope.compare.tensors.transforms import RopePermuted

FACTOR = re.compile(r"\.lora_(?:embedding_)?([AB])(?:\.\w+)?(?:\.weight)?$")
_PREFIX = "base_model.model."
# Permuting heads of two rows moves nothing.
_UNMOVED = 2
_HEAD_SIZES = range(4, 513, 2)
_TRIED_ON = 4


def pair_adapter(
    conversion: Conversion, scope: ConfigScope, sources: Mapping[str, TensorRef], values: bool
) -> tuple[Pairing, int]:
    """Pair a LoRA's tensors. Also return the head size if it had to be inferred, or else 0."""
    pairing = _pair(conversion, scope, sources, _UNMOVED)
    if not values or scope.count(options.NUM_ATTENTION_HEADS):
        return pairing, 0
    size = _head_size(pairing, tensor_refs(scope.parameters.model))
    return (_pair(conversion, scope, sources, size) if size else pairing), size


def _pair(
    conversion: Conversion, scope: ConfigScope, sources: Mapping[str, TensorRef], head_size: int
) -> Pairing:
    """Pair both factors. B has the rows of the matrix that it adapts, and is converted alike."""
    as_matrices, partners, dropped = {}, {}, {}
    for original, ref in sources.items():
        name, factor = (
            FACTOR.sub(".weight", original.removeprefix(_PREFIX)),
            FACTOR.search(original),
        )
        if ".base_layer." in name:
            dropped[original] = "the base model's own"
        elif factor and factor[1] == "A":
            partners[name] = ref
        else:
            as_matrices[name] = ref
    matrices = {ref.sources[0]: name for name, ref in as_matrices.items()}
    converted = Pairer(conversion, scope, False, head_size).each_tensor(as_matrices)
    pairing = Pairing(dropped=dropped | converted.dropped)
    for target, b in converted.expected.items():
        if not FACTOR.search(b.sources[0]):
            pairing.expected[target] = b
            continue
        a = partners.get(matrices[b.sources[0]])
        if a and "lora_embedding" in a.sources[0]:
            a = after_step(a, Transpose(), scope)
        for suffix, factor_ref in (("a", a), ("b", b)):
            if factor_ref and set(b.steps) - {PERMUTED}:
                reason = f"a LoRA of a matrix that is {b.steps[0]} is not followed here"
                factor_ref = factor_ref.unreadable(reason)
            if factor_ref:
                pairing.expected[f"{target}.lora_{suffix}"] = factor_ref
    for name, ref in partners.items():
        if name not in as_matrices:
            pairing.expected[ref.sources[0]] = ref
        elif why := pairing.dropped.get(as_matrices[name].sources[0]):
            pairing.dropped[ref.sources[0]] = why
    return pairing


def _head_size(unmoved: Pairing, held: Mapping[str, TensorRef]) -> int:
    """Return the head size that explains the GGUF best, since neither file gives it."""
    pairs = [
        (ours, ref.values)
        for name, ref in unmoved.expected.items()
        if PERMUTED in ref.steps and ref.values and name in held
        if (ours := held[name].values) and ours.shape == ref.shape
    ]
    sizes = [size for size in _HEAD_SIZES if pairs and not any(b.shape[0] % size for _, b in pairs)]

    def error(size: int) -> float:
        tried = ((a, RopePermuted(b, b.shape[0] // size)) for a, b in pairs[:_TRIED_ON])
        return sum(measure_pair(a, b).distance for a, b in tried)

    return min(sizes, key=error, default=0)


def compare_alpha(raw: dict[str, Any], scope: ConfigScope) -> Iterator[DiffItem]:
    """Compare alpha. llama.cpp scales each tensor's product by alpha over that tensor's rank."""
    scope, key = replace(scope, config=Config(raw)), Keys.Adapter.LORA_ALPHA
    stabilized = options.computed(math.sqrt, options.number("r"))
    factor = options.first(options.only_if(options.switch("use_rslora"), stabilized), 1)
    formula = options.number("lora_alpha") * factor
    if (expected := scope.value(formula)) is None:
        yield setting_item(
            key, "not-verified", "adapter_config.json is absent, or has no lora_alpha"
        )
        return
    found = scope.parameters[replace(keys.real(key), prefixed=False)]
    ok = isinstance(found.value, float) and math.isclose(found.value, expected, rel_tol=1e-6)
    note = found.problem
    if scope.value(factor) != 1:
        note = "rsLoRA divides by the root of the rank, so alpha must be that much larger"
    values = SettingValues(scope.origin(formula), found.value, float(expected), note)
    yield hyperparameter_item(key, ok, values)
    if raw.get("alpha_pattern"):
        message = "some modules have an alpha of their own, and a GGUF has one for all"
        yield setting_item("alpha_pattern", "differs", message)
