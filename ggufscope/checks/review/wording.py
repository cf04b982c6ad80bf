"""How findings name keys and tensors."""

from collections.abc import Iterable

from ggufscope.architectures.formula import Formula, formula
from ggufscope.architectures.keys import UNSET, Key
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.text import listing, shorten

NO_SIZE = "the length of a pipe is not known unless its data is scanned"


def quoted(text: str) -> str:
    return f'"{shorten(text)}"'


def keys_in(*formulas: Formula) -> list[Key]:
    """The keys that the formulas name."""
    found = (v for size in formulas for v in size.variables() if isinstance(v, Key))
    return list({key.name: key for key in found}.values())


def keys_behind(sizes: Hyperparameters, *formulas: Formula) -> list[Key]:
    """The keys that the formulas name, and those that their defaults come from."""
    found = {}
    for key in keys_in(*formulas):
        found[key.name] = key
        default = sizes.declared(key).default
        if sizes[key].origin == "defaulted" and default is not None:
            found |= {other.name: other for other in keys_behind(sizes, formula(default))}
    return list(found.values())


def full_names(sizes: Hyperparameters, keys: Iterable[Key]) -> tuple[str, ...]:
    return tuple(sizes[key].key for key in keys)


def value_text(sizes: Hyperparameters, key: Key) -> str:
    found = sizes[key]
    if len(set(found.items)) > 1:
        return f"[{listing(found.items, 8)}]"
    if isinstance(found.value, float):
        return f"{found.value:g}"
    return quoted(found.value) if isinstance(found.value, str) else str(found.value)


def settings_text(sizes: Hyperparameters, keys: Iterable[Key]) -> str:
    """`llama.embedding_length = 64, llama.attention.key_length = 16 (by default)`"""
    return ", ".join(
        f"{sizes[key].key} = {value_text(sizes, key)}"
        + (" (by default)" if sizes[key].origin == "defaulted" else "")
        for key in keys
        if sizes[key].value is not None
        and (sizes[key].origin, sizes[key].value) != ("defaulted", UNSET)
    )
