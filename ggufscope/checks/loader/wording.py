"""How findings name keys and tensors."""

from collections.abc import Iterable
from difflib import get_close_matches

from ggufscope.architectures.formula import Formula, formula
from ggufscope.architectures.keys import UNSET, Key
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.render.escape import shell_command
from ggufscope.text import listing, shorten

NO_SIZE = "the length of a pipe is not known unless its data is scanned"
FROM_CHECKPOINT = "`ggufscope fix --from CHECKPOINT`"


def set_flag(key: str, value: object) -> str:
    """`` `ggufscope fix --set KEY=VALUE` ``, for a hint."""
    return f"`{shell_command(['ggufscope', 'fix', '--set', f'{shorten(key, 100)}={value}'])}`"


def unknown_name_hint(name: str, known: Iterable[str], rule: str) -> str:
    """The remedy for a name that no known llama.cpp loads."""
    # With no cutoff, since the nearest name helps even if it is not close.
    nearest = get_close_matches(shorten(name).lower(), sorted(known), n=1, cutoff=0)[0]
    return (
        f"The nearest known name is {nearest}. If the file is for a newer build or a fork, test it "
        f"with --llama-cpp PATH, or accept it with --ignore {rule}."
    )


def quoted(text: str) -> str:
    return f'"{shorten(text)}"'


def keys_in(*formulas: Formula) -> list[Key]:
    """The keys that the formulas name."""
    found = (v for size in formulas for v in size.variables() if isinstance(v, Key))
    return list({key.name: key for key in found}.values())


def keys_behind(hparams: Hyperparameters, *formulas: Formula) -> list[Key]:
    """The keys that the formulas name, and those that their defaults come from."""
    found = {}
    for key in keys_in(*formulas):
        found[key.name] = key
        default = hparams.declared(key).default
        if hparams[key].origin == "defaulted" and default is not None:
            found |= {other.name: other for other in keys_behind(hparams, formula(default))}
    return list(found.values())


def full_names(hparams: Hyperparameters, keys: Iterable[Key]) -> tuple[str, ...]:
    return tuple(hparams[key].key for key in keys)


def value_text(hparams: Hyperparameters, key: Key) -> str:
    found = hparams[key]
    if len(set(found.items)) > 1:
        return f"[{listing(found.items, 8)}]"
    if isinstance(found.value, float):
        return f"{found.value:g}"
    return quoted(found.value) if isinstance(found.value, str) else str(found.value)


def settings_text(hparams: Hyperparameters, keys: Iterable[Key]) -> str:
    """`llama.embedding_length = 64, llama.attention.key_length = 16 (by default)`"""
    return ", ".join(
        f"{hparams[key].key} = {value_text(hparams, key)}"
        + (" (by default)" if hparams[key].origin == "defaulted" else "")
        for key in keys
        if hparams[key].value is not None
        and (hparams[key].origin, hparams[key].value) != ("defaulted", UNSET)
    )
