"""Compares a GGUF's tensors and settings with the checkpoint that it was converted from."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ggufscope.architectures.conversion import TokenRow
from ggufscope.architectures.converting.common import KEY_HEADS, QUERY_HEADS, conversion_for
from ggufscope.architectures.converting.options import MODEL_TYPE
from ggufscope.architectures.converting.projectors import PROJECTOR
from ggufscope.compare.checkpoint.accounting import Accounting, unknown_settings
from ggufscope.compare.checkpoint.adapter_config import compare_adapter
from ggufscope.compare.checkpoint.adapters import FACTOR, pair_adapter
from ggufscope.compare.checkpoint.config import Config, ConfigScope, mapping
from ggufscope.compare.checkpoint.decoding import source_tensors
from ggufscope.compare.checkpoint.embeddings import (
    compare_classifier,
    compare_head,
    compare_modules,
)
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.checkpoint.linear_layout import as_conv1d
from ggufscope.compare.checkpoint.loading import compare_with_loader
from ggufscope.compare.checkpoint.pairing import Pairer, Pairing
from ggufscope.compare.checkpoint.settings import SettingsComparison
from ggufscope.compare.metadata.items import (
    DiffItem,
    setting_item,
    unverified,
)
from ggufscope.compare.tensors.pairs import Options, TensorDiff, compare_tensors
from ggufscope.compare.tensors.refs import Heads, TensorRef, tensor_refs
from ggufscope.compare.tensors.transforms import rows_of
from ggufscope.errors import FormatError, UsageError
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress
from ggufscope.text import listing, shorten

_GENERATION_CONFIG = "generation_config.json"


def _image_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Read the image processor's settings. transformers 5 keeps them in the processor's file."""
    newer = mapping(checkpoint.json("processor_config.json")).get("image_processor")
    return mapping(checkpoint.json("preprocessor_config.json")) | mapping(newer)


def _token_row(
    row: TokenRow, checkpoint: Checkpoint, refs: Mapping[str, TensorRef]
) -> dict[str, TensorRef]:
    matrix = next((ref for name, ref in refs.items() if re.search(row.pattern, name)), None)
    if not matrix or len(matrix.shape) != 2:
        return {}
    added = mapping(checkpoint.json("tokenizer.json")).get("added_tokens")
    tokens = map(mapping, added if isinstance(added, list) else ())
    number = next((token.get("id") for token in tokens if token.get("content") == row.token), None)
    if matrix.values and isinstance(number, int) and 0 <= number < matrix.shape[0]:
        values = rows_of(matrix.values, number, number + 1)
        return {row.name: matrix.after(f"the row for {row.token}", values)}
    reason = matrix.reason or f"tokenizer.json does not say which row is {row.token}'s"
    return {row.name: TensorRef(matrix.type, matrix.shape[1:], None, reason, matrix.sources)}


def _skipped_tower(names: Iterable[str]) -> Iterator[str]:
    """Say if the checkpoint has its tower under a prefix that the converter skips."""
    pattern = re.compile(r"((?:\w+\.)?)language_model\.(visual|vision_tower)(?=\.)")
    if found := next(filter(None, map(pattern.match, names)), None):
        yield (
            f"The tower is under {shorten(found[0])}, and the converter skips every name with "
            f"language_model in it. Rename that prefix to {shorten(found[1] + found[2])} in the "
            "checkpoint, and convert again."
        )


_PERHAPS_BY_DESIGN = {
    "different": "differs, perhaps by design",
    "reshaped": "differs, perhaps by design",
    "only-a": "no tensor of the checkpoint is known to become this one",
    "only-b": "the GGUF has no tensor that this one is known to become",
}


class ConversionComparison:
    """Compares the settings of a model, projector or adapter, and pairs its tensors.

    Without `values`, no weights are read on either side.
    """

    def __init__(self, model: Model, checkpoint: Checkpoint, values: bool) -> None:
        self.model, self.checkpoint, self.values = model, checkpoint, values
        raw, self.conversion = checkpoint.config or {}, conversion_for(model.architecture)
        if model.kind is Kind.PROJECTOR:
            raw, self.conversion = raw | {"preprocessor": _image_settings(checkpoint)}, PROJECTOR
        self.scope = ConfigScope(Config(raw), Hyperparameters(model))
        self.sources = source_tensors(checkpoint, self.scope.config)
        self.known = bool(self.scope.value(self.conversion.known))
        self.certain = self.known and self.conversion.tried
        self.settings: list[DiffItem] = []
        self.notes: list[str] = []
        self.unread: set[str] = set()
        self.pairing = self._pair()
        self.dropped = self.sources.dropped | self.pairing.dropped
        if not self.certain:
            self.settings = [
                unverified(replace(item, edits=()), "perhaps by design")
                if item.values and not item.ok
                else item
                for item in self.settings
            ]

    def tensors(
        self, chosen: re.Pattern[str], tolerance: float | None, progress: Progress
    ) -> dict[str, TensorDiff]:
        """Compare the chosen tensors with what the converter would make of the checkpoint's."""
        heads = Heads(self.scope.count(QUERY_HEADS), self.scope.count(KEY_HEADS))
        options, ours = Options(self.values, True, tolerance, heads), tensor_refs(self.model)
        found = compare_tensors(ours, self.pairing.expected, chosen.search, options, progress)
        return {name: self._qualified(each) for name, each in found.items()}

    @property
    def problems(self) -> list[str]:
        """The settings of config.json that were needed, and could not be used."""
        return [
            f'config.json: {name} is the text "{shorten(text)}", not a number, and was not used.'
            for name, text in self.scope.config.unusable.items()
        ]

    def _pair(self) -> Pairing:
        adapter = self.model.kind is Kind.ADAPTER
        if adapter != any(map(FACTOR.search, self.sources.refs)):
            raise _not_its_source(self.checkpoint, adapter)
        pairing = self._adapter() if adapter else self._model()
        name = shorten(self.model.architecture or "a file with no architecture")
        if self.model.kind is Kind.PROJECTOR:
            name = "this type of projector"
        if not self.known:
            message = (
                f"the converter's transforms for {name} are not known here. Tensors were "
                "compared as they are: one that matches may have needed a transform, and a "
                "tensor or setting that does not may be right"
            )
            self.settings.append(setting_item("conversion", "not-verified", message))
        elif not self.certain:
            self.notes.append(
                f"The transforms for {name} were never tested on the converter's output, so a "
                "tensor or setting that does not match may be right."
            )
        if self.sources.packed:
            self.notes.append(
                "The checkpoint is itself quantized, in a form that is not decoded here. "
                "Compare with the unquantized one."
            )
        return pairing

    def _model(self) -> Pairing:
        sources = as_conv1d(self.sources.refs, self.conversion)
        pairing = Pairer(self.conversion, self.scope, self.values).whole_model(sources)
        comparison = SettingsComparison(self.conversion, self.scope)
        if self.checkpoint.config is None:
            message = "the checkpoint has none, so hyperparameters were not compared"
            self.settings.append(setting_item("config.json", "not-verified", message))
        else:
            self.settings += comparison.hyperparameters()
            self.settings += comparison.unknown_types()
            self.notes += () if self.model.kind is Kind.PROJECTOR else comparison.notes()
        if self.values:
            self.settings += comparison.arrays(pairing.arrays)
        for row in self.conversion.all(TokenRow):
            if row.name in self.model.tensors_by_name or self.scope.value(row.required):
                pairing.expected |= _token_row(row, self.checkpoint, self.sources.refs)
        if self.model.kind is Kind.PROJECTOR and not self.model.tensors:
            self.notes += _skipped_tower(self.sources.refs)
        if self.model.kind is not Kind.PROJECTOR:
            modules = compare_modules(self.checkpoint, self.scope)
            pairing.expected |= modules.expected
            self.settings += modules.items
            if self.certain:
                self.settings += compare_classifier(pairing.expected, self.scope)
                self.settings += compare_head(pairing.expected, self.scope)
            self.unread = modules.unread
            with suppress(FormatError):  # the comparison of the tokenizer reports that
                generation = self.checkpoint.json(_GENERATION_CONFIG) or {}
                self.settings += unknown_settings(_GENERATION_CONFIG, generation)
        if self.checkpoint.config is not None:
            self._account_for_the_rest(comparison, pairing)
        return pairing

    def _account_for_the_rest(self, comparison: SettingsComparison, pairing: Pairing) -> None:
        """Judge the settings and the GGUF's keys that have not been compared with each other."""
        if self.scope.value(MODEL_TYPE) and not any(item.values for item in self.settings):
            message = "none of the model's settings was found in it"
            self.settings.append(setting_item("config.json", "not-verified", message))
            return
        items, unknown = comparison.uncompared_keys({item.name for item in self.settings})
        self.settings += items
        if unknown:
            self.notes.append(f"Nothing in the checkpoint was compared with {listing(unknown, 8)}.")
        if not self.known:  # the conversion as a whole is not verified
            return
        section = "vision_config." * (self.model.kind is Kind.PROJECTOR)
        accounting = Accounting(self.conversion, self.scope, comparison.layers)
        self.settings += accounting.items(section)
        # Where the file is not what the checkpoint should become, that is the cause to name.
        faithful = pairing.expected.keys() == self.model.tensors_by_name.keys()
        faithful &= all(item.ok for item in self.settings if item.values)
        whole_model = self.scope.value(MODEL_TYPE) and self.scope.config.raw.get("architectures")
        if faithful and whole_model and comparison.spec and not self.model.partial:
            self.settings += compare_with_loader(self.scope.parameters, accounting.unused)

    def _adapter(self) -> Pairing:
        pairing, size = pair_adapter(self.conversion, self.scope, self.sources.refs, self.values)
        adapter_config = self.checkpoint.json("adapter_config.json") or {}
        self.settings += compare_adapter(adapter_config, self.sources.refs, pairing, self.scope)
        if size:
            self.notes.append(
                f"Q and K rows were permuted for heads of {size}, which fits the GGUF best. To "
                "check that size too, put the base model's config.json in the adapter's folder."
            )
        return pairing

    def _qualified(self, found: TensorDiff) -> TensorDiff:
        """Mark a tensor that does not match as unverified, if what it should hold is not known."""
        if found.status == "retyped":  # a conversion may choose any type
            return replace(found, status="unread")
        if found.name in self.unread and found.status == "only-a":
            return replace(found, status="unverified", reason="its module has no safetensors file")
        if self.sources.packed and found.status in ("only-a", "only-b", "reshaped"):
            return replace(found, status="unverified", reason="the checkpoint's is quantized")
        if not self.certain and (reason := _PERHAPS_BY_DESIGN.get(found.status)):
            return replace(found, status="unverified", reason=reason)
        return found


def _not_its_source(checkpoint: Checkpoint, adapter: bool) -> UsageError:
    if adapter:
        message, remedy = "it holds no LoRA, and the GGUF is one", "Name the adapter's PEFT folder."
    else:
        message = "it holds a LoRA, and the GGUF is a whole model"
        remedy = "Name the checkpoint that the LoRA was merged into."
    return UsageError(message, source=checkpoint.name, remedy=remedy)
