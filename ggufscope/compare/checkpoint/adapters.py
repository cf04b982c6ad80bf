"""A LoRA's GGUF against the PEFT folder that it was converted from."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gguf import Keys

from ggufscope.architectures import keys
from ggufscope.architectures.converting import options
from ggufscope.architectures.converting.record import Conversion, Transpose
from ggufscope.compare.checkpoint.config_json import Config, ConfigScope
from ggufscope.compare.checkpoint.hyperparameters import SettingDiff
from ggufscope.compare.checkpoint.pairing import Pairer, Pairing
from ggufscope.compare.checkpoint.steps import PERMUTED, after_step
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.refs import TensorRef, tensor_refs
from ggufscope.compare.tensors.transforms import RopePermuted
from ggufscope.compare.verdicts import Aspect

FACTOR = re.compile(r"\.lora_(?:embedding_)?([AB])(?:\.\w+)?(?:\.weight)?$")
_PREFIX = "base_model.model."
# Permuting heads of two rows moves nothing.
_UNMOVED = 2
_HEAD_SIZES = range(4, 513, 2)
_TRIED_ON = 4


def pair_adapter(
    conversion: Conversion, scope: ConfigScope, sources: Mapping[str, TensorRef], values: bool
) -> tuple[Pairing, int]:
    """Also gives the head size, if that had to be found by trial. Otherwise 0."""
    pairing = _pair(conversion, scope, sources, _UNMOVED)
    if not values or scope.count(options.HEADS):
        return pairing, 0
    size = _head_size(pairing, tensor_refs(scope.parameters.model))
    return (_pair(conversion, scope, sources, size) if size else pairing), size


def _pair(
    conversion: Conversion, scope: ConfigScope, sources: Mapping[str, TensorRef], head_size: int
) -> Pairing:
    """B has the rows of the matrix that it adapts, so it is converted as that matrix is."""
    as_matrices, partners, dropped = {}, {}, {}
    for original, side in sources.items():
        name, factor = (
            FACTOR.sub(".weight", original.removeprefix(_PREFIX)),
            FACTOR.search(original),
        )
        if ".base_layer." in name:
            dropped[original] = "the base model's own"
        elif factor and factor[1] == "A":
            partners[name] = side
        else:
            as_matrices[name] = side
    matrices = {side.sources[0]: name for name, side in as_matrices.items()}
    converted = Pairer(conversion, scope, False, head_size).each_tensor(as_matrices)
    pairing = Pairing(dropped=dropped | converted.dropped)
    for target, b in converted.expected.items():
        if not FACTOR.search(b.sources[0]):
            pairing.expected[target] = b
            continue
        a = partners.get(matrices[b.sources[0]])
        if a and "lora_embedding" in a.sources[0]:
            a = after_step(a, Transpose(), scope)
        for suffix, factor_side in (("a", a), ("b", b)):
            if factor_side and set(b.steps) - {PERMUTED}:
                reason = f"a LoRA of a matrix that is {b.steps[0]} is not followed here"
                factor_side = factor_side.unreadable(reason)
            if factor_side:
                pairing.expected[f"{target}.lora_{suffix}"] = factor_side
    for name, side in partners.items():
        if name not in as_matrices:
            pairing.expected[side.sources[0]] = side
        elif why := pairing.dropped.get(as_matrices[name].sources[0]):
            pairing.dropped[side.sources[0]] = why
    return pairing


def _head_size(unmoved: Pairing, held: Mapping[str, TensorRef]) -> int:
    """Neither file gives the base model's heads. This is the size that explains the GGUF best."""
    pairs = [
        (ours, side.values)
        for name, side in unmoved.expected.items()
        if PERMUTED in side.steps and side.values and name in held
        if (ours := held[name].values) and ours.shape == side.shape
    ]
    sizes = [size for size in _HEAD_SIZES if pairs and not any(b.shape[0] % size for _, b in pairs)]

    def error(size: int) -> float:
        tried = ((a, RopePermuted(b, b.shape[0] // size)) for a, b in pairs[:_TRIED_ON])
        return sum(measure_pair(a, b).distance for a, b in tried)

    return min(sizes, key=error, default=0)


def compare_alpha(raw: dict[str, Any], scope: ConfigScope) -> Iterator[SettingDiff | Aspect]:
    """llama.cpp scales every tensor's product by alpha over that tensor's rank."""
    scope, key = replace(scope, config=Config(raw)), Keys.Adapter.LORA_ALPHA
    stabilized = options.computed(math.sqrt, options.number("r"))
    factor = options.first(options.only_if(options.switch("use_rslora"), stabilized), 1)
    formula = options.number("lora_alpha") * factor
    if (expected := scope.value(formula)) is None:
        yield Aspect(key, "not-verified", "adapter_config.json is absent, or has no lora_alpha")
        return
    found = scope.parameters[replace(keys.real(key), prefixed=False)]
    ok = isinstance(found.value, float) and math.isclose(found.value, expected, rel_tol=1e-6)
    note = found.problem
    if scope.value(factor) != 1:
        note = "rsLoRA divides by the root of the rank, so alpha must be that much larger"
    yield SettingDiff(key, scope.origin(formula), ok, found.value, float(expected), note)
    if raw.get("alpha_pattern"):
        message = "some modules have an alpha of their own, and a GGUF has one for all"
        yield Aspect("alpha_pattern", "differs", message)
