"""A GGUF's tensors and settings against the checkpoint that it was converted from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ggufscope.architectures.conversions import CONVERSIONS
from ggufscope.compare.checkpoint.config_json import Config
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.checkpoint.hyperparameters import SettingDiff, compare_settings
from ggufscope.compare.checkpoint.pairing import heads_of, pair_tensors
from ggufscope.compare.tensors.comparison import Rules, TensorDiff, compare_tensors
from ggufscope.compare.tensors.sides import sides_of
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.progress import Progress
from ggufscope.text import shorten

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
    config = Config(checkpoint.config or {})
    pairing = pair_tensors(model, checkpoint, config, values)
    rules = Rules(values, True, tolerance, heads_of(model, config))
    tensors = compare_tensors(sides_of(model), pairing.expected, chosen.search, rules, progress)
    tensors = {name: _whatever_its_type(found) for name, found in tensors.items()}
    settings = compare_settings(model, config)
    notes, doubted = [], {}
    if checkpoint.config is None:
        notes.append("No config.json was found, so hyperparameters were not compared.")
    if config.raw.get("quantization_config"):
        notes.append("The checkpoint is itself quantized, and its scales are not applied.")
    if model.architecture not in CONVERSIONS:
        tensors = {name: _in_doubt(found) for name, found in tensors.items()}
        doubted = {found.key: "perhaps by design" for found in settings if not found.ok}
        notes.append(
            f"The converter's transforms for {model.architecture} are not known here. Tensors "
            "were compared as they are: one that matches may have needed a transform, and a "
            "tensor or setting that does not may be right."
        )
    problems = [
        f'config.json: {name} is the text "{shorten(text)}", not a number, and was not used.'
        for name, text in config.unusable.items()
    ]
    return CheckpointFindings(tensors, settings, doubted, (), pairing.dropped, problems, notes)


def _whatever_its_type(found: TensorDiff) -> TensorDiff:
    """A conversion may choose any type, so another type is no difference."""
    return replace(found, status="unread") if found.status == "retyped" else found


def _in_doubt(found: TensorDiff) -> TensorDiff:
    reason = _PERHAPS_BY_DESIGN.get(found.status)
    return replace(found, status="unverified", reason=reason) if reason else found
