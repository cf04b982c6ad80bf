"""Pairs the tensors of a LoRA's GGUF with those of the PEFT folder that it was converted from."""

import re
from collections.abc import Mapping

from ggufscope.architectures.conversion import Conversion, Transpose
from ggufscope.architectures.converting import options
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.checkpoint.pairing import PERMUTED, Pairer, Pairing, after_step
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.refs import TensorRef, tensor_refs
from ggufscope.compare.tensors.transforms import RopePermuted

FACTOR = re.compile(r"\.lora_(?:embedding_)?([AB])(?:\.(?!bias$)\w+)?(?:\.weight)?$")
_NOT_NEEDED = {
    ".base_layer.weight": "the base model's own",  # a frozen embedding or head, beside its factors
    ".lora_velora_embed": "a buffer for training",
}
PEFT_PREFIX = "base_model.model."
# Permuting heads of two rows moves nothing.
_UNMOVED = 2
_HEAD_SIZES = range(4, 513, 2)
_TRIED_ON = 4


def not_needed(name: str) -> str | None:
    """Return why a tensor that PEFT saves adds nothing to the base model, if it does not."""
    return next((why for suffix, why in _NOT_NEEDED.items() if name.endswith(suffix)), None)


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
            FACTOR.sub(".weight", original.removeprefix(PEFT_PREFIX)),
            FACTOR.search(original),
        )
        if why := not_needed(name):
            dropped[original] = why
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
        if b.steps == ("transposed",):  # PEFT's factors for a Conv1D are laid out as for a Linear
            b = sources[b.sources[0]]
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
