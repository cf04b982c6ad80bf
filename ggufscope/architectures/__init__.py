"""What llama.cpp expects of each architecture: keys, tensors, position encoding and cache."""

from collections.abc import Mapping
from types import MappingProxyType

from ggufscope.architectures.families import bert, deepseek, gemma, gpt, llama, mamba, qwen, t5
from ggufscope.architectures.spec import Cache, Position, Spec

__all__ = ["SPECS", "Cache", "Position", "Spec", "spec_for"]

SPECS: Mapping[str, Spec] = MappingProxyType(
    {
        spec.name: spec
        for family in (llama, qwen, gemma, gpt, deepseek, mamba, bert, t5)
        for spec in family.SPECS
    }
)


def spec_for(name: str | None) -> Spec | None:
    """The spec for a value of `general.architecture`, if there is one."""
    return SPECS.get(name or "")
