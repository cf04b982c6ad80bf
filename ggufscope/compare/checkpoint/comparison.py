"""A GGUF's tensors and settings against the checkpoint that it was converted from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ggufscope.architectures import conversion_for, keys
from ggufscope.architectures.converting.common import KEY_HEADS, QUERY_HEADS
from ggufscope.architectures.converting.options import HEAD_SIZE, MODEL_TYPE
from ggufscope.architectures.converting.projectors import PROJECTOR
from ggufscope.architectures.converting.record import TokenRow
from ggufscope.compare.checkpoint.adapters import FACTOR, compare_alpha, pair_adapter
from ggufscope.compare.checkpoint.config_json import Config, ConfigScope
from ggufscope.compare.checkpoint.decoding import source_tensors
from ggufscope.compare.checkpoint.embeddings import compare_classifier, compare_modules
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.checkpoint.hyperparameters import SettingDiff, SettingsComparison
from ggufscope.compare.checkpoint.pairing import Pairer, Pairing
from ggufscope.compare.checkpoint.towers import image_settings, token_row
from ggufscope.compare.tensors.pairs import Options, TensorDiff, compare_tensors
from ggufscope.compare.tensors.refs import Heads, tensor_refs
from ggufscope.compare.verdicts import Aspect
from ggufscope.errors import UsageError
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress
from ggufscope.text import listing, shorten

_PERHAPS_BY_DESIGN = {
    "different": "differs, perhaps by design",
    "reshaped": "differs, perhaps by design",
    "only-a": "no tensor of the checkpoint is known to become this one",
    "only-b": "the GGUF has no tensor that this one is known to become",
}


@dataclass(frozen=True, slots=True)
class CheckpointFindings:
    tensors: dict[str, TensorDiff]
    settings: Sequence[SettingDiff] = ()
    doubted: dict[str, str] = field(default_factory=dict)
    """Why a setting that is not ok may yet be right, by its key. It is then not verified."""
    aspects: Sequence[Aspect] = ()
    """Whatever else was compared, such as pooling."""
    dropped: dict[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
    """What hid part of the checkpoint. With any, the whole is at best not verified."""
    notes: Sequence[str] = ()


def compare_with_checkpoint(
    model: Model,
    checkpoint: Checkpoint,
    *,
    values: bool,
    chosen: re.Pattern[str],
    tolerance: float | None,
    progress: Progress,
) -> CheckpointFindings:
    """Without `values`, no weights are read on either side."""
    work = _Comparison(model, checkpoint, values)
    scope, pairing = work.scope, work.run()
    rules = Options(
        values, True, tolerance, Heads(scope.count(QUERY_HEADS), scope.count(KEY_HEADS))
    )
    found = compare_tensors(tensor_refs(model), pairing.expected, chosen.search, rules, progress)
    tensors = {name: work.judged(_whatever_its_type(each)) for name, each in found.items()}
    doubted = {s.key: "perhaps by design" for s in work.settings if not (s.ok or work.certain)}
    problems = [
        f'config.json: {name} is the text "{shorten(text)}", not a number, and was not used.'
        for name, text in scope.config.unusable.items()
    ]
    dropped = work.sources.dropped | pairing.dropped
    return CheckpointFindings(
        tensors, work.settings, doubted, work.aspects, dropped, problems, work.notes
    )


class _Comparison:
    """All but the tensors' values, for a model, a projector or an adapter."""

    def __init__(self, model: Model, checkpoint: Checkpoint, values: bool) -> None:
        self.model, self.checkpoint, self.values = model, checkpoint, values
        raw, self.conversion = checkpoint.config or {}, conversion_for(model.architecture)
        if model.kind is Kind.PROJECTOR:
            raw, self.conversion = raw | {"preprocessor": image_settings(checkpoint)}, PROJECTOR
        self.scope = ConfigScope(Config(raw), Hyperparameters(model))
        self.sources = source_tensors(checkpoint, self.scope.config)
        self.known = bool(self.scope.value(self.conversion.known))
        self.certain = self.known and self.conversion.tried
        self.settings: list[SettingDiff] = []
        self.aspects: list[Aspect] = []
        self.notes: list[str] = []
        self.unread: set[str] = set()

    def run(self) -> Pairing:
        adapter = self.model.kind is Kind.ADAPTER
        if adapter != any(map(FACTOR.search, self.sources.sides)):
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
            self.aspects.append(Aspect("conversion", "not-verified", message))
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
        pairing = Pairer(self.conversion, self.scope, self.values).whole_model(self.sources.sides)
        comparison = SettingsComparison(self.conversion, self.scope)
        if self.checkpoint.config is None:
            self.notes.append("No config.json was found, so hyperparameters were not compared.")
        else:
            self.settings += comparison.settings()
            self.aspects += comparison.aspects()
            self.notes += () if self.model.kind is Kind.PROJECTOR else comparison.notes()
        if self.values:
            self.settings += comparison.arrays(pairing.arrays)
        for row in self.conversion.all(TokenRow):
            if row.name in self.model.tensors_by_name:
                pairing.expected |= token_row(row, self.checkpoint, self.sources.sides)
        if self.model.kind is not Kind.PROJECTOR:
            modules = compare_modules(self.checkpoint, self.scope)
            pairing.expected |= modules.expected
            self.aspects += modules.aspects
            if self.certain:
                self.aspects += compare_classifier(pairing.expected, self.scope)
            self.unread = modules.unread
        if self.checkpoint.config is not None and (left := self._uncompared()):
            self.notes.append(f"Nothing in the checkpoint was compared with {listing(left, 8)}.")
            if self.scope.value(MODEL_TYPE) and not self.settings:
                message = "none of the model's settings was found in it"
                self.aspects.append(Aspect("config.json", "not-verified", message))
        return pairing

    def _uncompared(self) -> list[str]:
        compared = {*(s.key for s in self.settings), *(a.name for a in self.aspects)}
        own = (key for key in self.model.fields if key.startswith(f"{self.model.architecture}."))
        hparams = self.scope.parameters
        for key in (keys.KEY_LENGTH, keys.VALUE_LENGTH):
            if hparams[key].value == self.scope.value(HEAD_SIZE):  # as the compared sizes imply
                compared.add(hparams[key].key)
        return [shorten(key) for key in own if key not in compared]

    def _adapter(self) -> Pairing:
        pairing, size = pair_adapter(self.conversion, self.scope, self.sources.sides, self.values)
        for found in compare_alpha(self.checkpoint.json("adapter_config.json") or {}, self.scope):
            if isinstance(found, Aspect):
                self.aspects.append(found)
            else:
                self.settings.append(found)
        if size:
            self.notes.append(
                f"Q and K rows were permuted for heads of {size}, which fits the GGUF best. To "
                "check that size too, put the base model's config.json in the adapter's folder."
            )
        return pairing

    def judged(self, found: TensorDiff) -> TensorDiff:
        """What does not match is only in doubt, unless we know what it should be."""
        if found.name in self.unread and found.status == "only-a":
            return replace(found, status="unverified", reason="its module has no safetensors file")
        if self.sources.packed and found.status in ("only-a", "only-b", "reshaped"):
            return replace(found, status="unverified", reason="the checkpoint's is quantized")
        return found if self.certain else _in_doubt(found)


def _not_its_source(checkpoint: Checkpoint, adapter: bool) -> UsageError:
    if adapter:
        message, remedy = "it holds no LoRA, and the GGUF is one", "Name the adapter's PEFT folder."
    else:
        message = "it holds a LoRA, and the GGUF is a whole model"
        remedy = "Name the checkpoint that the LoRA was merged into."
    return UsageError(message, source=checkpoint.name, remedy=remedy)


def _whatever_its_type(found: TensorDiff) -> TensorDiff:
    """A conversion may choose any type, so another type is no difference."""
    return replace(found, status="unread") if found.status == "retyped" else found


def _in_doubt(found: TensorDiff) -> TensorDiff:
    reason = _PERHAPS_BY_DESIGN.get(found.status)
    return replace(found, status="unverified", reason=reason) if reason else found
