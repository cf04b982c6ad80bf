"""Compares the sliding-window attention that a config asks for with what llama.cpp will do."""

from collections.abc import Iterator, Sequence
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures import conversion as record
from ggufscope.architectures import keys
from ggufscope.architectures.converting.options import MAX_POSITION_EMBEDDINGS
from ggufscope.architectures.formula import NEVER
from ggufscope.architectures.keys import Form, Key
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.metadata.items import (
    DiffItem,
    SettingValues,
    hyperparameter_item,
    setting_item,
)
from ggufscope.model.edits import Edit
from ggufscope.text import ranges


class WindowComparison:
    def __init__(
        self, conversion: record.Conversion, scope: ConfigScope, layers: Sequence[int], known: bool
    ) -> None:
        self.scope, self.hparams, self.layers = scope, scope.parameters, layers
        spec, parts = scope.parameters.spec, conversion.all(record.Windows)
        self.part = parts[-1] if parts and spec and known else None
        self.size = scope.count(self.part.size) if self.part else 0
        self.wanted = [scope.at(n).value(self.part.blocks) for n in layers] if self.part else []
        if not self.size and self.part and scope.config.defaults:
            self.wanted = [False] * len(layers)
        sliding = spec.cache.sliding if spec else NEVER
        self.actual = [bool(self.hparams.evaluate(sliding, n)) for n in layers]
        # With the key set as the config has it, would any block slide?
        mended = self.hparams.assuming({keys.SLIDING_WINDOW.name: self.size})
        self.supported = any(mended.evaluate(sliding, n) for n in layers)
        self.lacking = bool(self.size) and any(self.wanted) and not self.supported
        self.context = self.hparams.integer(keys.CONTEXT_LENGTH) or 0

    def excuses(self, key: Key) -> bool:
        """Whether the key need not be as the config has it.

        A window that no block has changes nothing. A context that was cut to a window that
        llama.cpp lacks is the remedy for that.
        """
        if key.name == keys.SLIDING_WINDOW.name:
            return set(self.wanted) == {False}
        if key.name == keys.CONTEXT_LENGTH.name and self.lacking:
            return 0 < self.context <= self.size < self.scope.count(MAX_POSITION_EMBEDDINGS)
        return False

    def items(self) -> Iterator[DiffItem]:
        if not self.part:
            return
        stated = None not in self.wanted and (self.size or self.scope.config.defaults)
        # If the window itself is missing, that key is the fault.
        stored = any(self.actual) or self.hparams[keys.SLIDING_WINDOW].value
        if self.lacking:
            yield self._lacking(self.scope.origin(self.part.size))
        elif stated and stored and any((*self.wanted, *self.actual)):
            yield self._blocks(self.scope.origin(self.part.blocks) or "the architecture")

    def _lacking(self, place: str) -> DiffItem:
        size, name = f"{self.size:,}", self.hparams.model.architecture
        both = f"the checkpoint has a window of {size} tokens, and llama.cpp has none for {name}"
        if self.size >= self.context:
            return setting_item(place, "matches", f"{both}, but the context is no longer")
        key = self.hparams[keys.CONTEXT_LENGTH].key
        remedy = f"Set {key} to {self.size}, and run it with no longer a context"
        message = f"{both}, so the output differs from token {size} on. {remedy}"
        return setting_item(place, "differs", message)

    def _blocks(self, origin: str) -> DiffItem:
        """Compare which blocks have the window."""
        key = self.hparams.declared(keys.SLIDING_WINDOW_PATTERN)
        name = key.full_name(self.hparams.model.architecture or "")
        values = SettingValues(origin, _blocks(self.actual), _blocks(self.wanted))
        item = hyperparameter_item(name, values.value == values.expected, values)
        spec = self.hparams.spec
        takes_array = spec and key.name in spec.keys_by_name and key.form is not Form.PERIOD
        if takes_array and any(self.wanted) and self.layers == self.hparams.layers:
            return item.fixed_by(Edit.set(name, GGUFValueType.BOOL, map(bool, self.wanted)))
        return item


def _blocks(sliding: Sequence[Any]) -> str:
    numbers = [n for n, slides in enumerate(sliding) if slides]
    return f"block{'s' * (len(numbers) > 1)} {ranges(numbers)}" if numbers else "no block"
