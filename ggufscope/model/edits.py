"""A change to one key, as data. A finding that has exactly one right answer carries it as edits."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from gguf import GGUFValueType, Keys

from ggufscope.formats.header import SHORT_ARRAY, type_name
from ggufscope.sources.stores import in_store

Item = bool | int | float | str

ORIGIN_PREFIXES = ("general.source.", "general.base_model.")
_COPIED_PREFIXES = ("tokenizer.", "adapter.", "general.sampling.", *ORIGIN_PREFIXES)


@dataclass(frozen=True, slots=True)
class Edit:
    """Sets a key, sets some items of an array, or removes a key."""

    key: str
    action: Literal["set", "set-items", "remove"]
    type: GGUFValueType | None = None
    """The type to store, or that of an array's items. Only `set` has one."""
    value: Item | tuple[Item, ...] | None = field(default=None, repr=False)
    """A tuple for an array. For `set-items`, the new item at each of `indexes`."""
    indexes: tuple[int, ...] = field(default=(), repr=False)

    @classmethod
    def set(cls, key: str, value_type: GGUFValueType, value: Item | Iterable[Item]) -> Self:
        """Add the key or replace it. Anything but a number or a text is an array."""
        return cls(key, "set", value_type, value if isinstance(value, Item) else tuple(value))

    @classmethod
    def set_items(cls, key: str, items: Mapping[int, Item]) -> Self:
        """Replace items of a stored array, by index. Its type and length stay."""
        indexes = tuple(sorted(items))
        return cls(key, "set-items", None, tuple(items[index] for index in indexes), indexes)

    @classmethod
    def remove(cls, key: str) -> Self:
        return cls(key, "remove")

    def as_json(self) -> dict[str, Any]:
        """Return it for a report. Of a long array that gives only the count."""
        count = len(self.value) if isinstance(self.value, tuple) else None
        short = (count or 0) <= SHORT_ARRAY
        return {
            "key": self.key,
            "action": self.action,
            "type": None if self.type is None else type_name(self.type),
            "count": count,
            "value": self.value if short else None,
            "indexes": self.indexes if short and self.action == "set-items" else None,
        }


def is_copied(key: str, architecture: str | None) -> bool:
    """Whether `fix --from` takes this key from another GGUF. The rest describe the one file."""
    return key == Keys.General.ARCHITECTURE or key.startswith(
        (*_COPIED_PREFIXES, f"{architecture}.")
    )


def fix_arguments(sources: Sequence[str], reference: str | None = None) -> list[str]:
    """Return the command that applies the edits found in these sources, for `shell_command`.

    `reference` is the checkpoint or GGUF that they were compared with. What cannot be changed
    where it lies is written to a new folder.
    """
    own = all(os.path.exists(name) and not in_store(name) for name in sources)  # noqa: PTH110
    names = (f"./{name}" if name.startswith("-") and name != "-" else name for name in sources)
    origin = ["--from", reference] if reference else []
    return ["ggufscope", "fix", *names, *origin, *(["--in-place"] if own else ["-o", "fixed"])]
