"""Statistics for a model's tensors and groups, and the tensors that stand out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from ggufscope.analysis.description.grouping import Group, compile_pattern, group_tensors
from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.progress import Progress, no_progress
from ggufscope.text import nearest
from ggufscope.values.data import stored, threads_for
from ggufscope.values.obstacles import in_file_order
from ggufscope.values.statistics import Statistics, measure_all, merge

# An outlier's RMS is this many times above or below the median of its role,
FAR_RATIO = 5.0
# and this many times as far from it, in logarithms, as the role's typical layer.
FAR_DEVIATIONS = 5.0
# The first block's norms see raw embeddings, and in sound models can be 8 times smaller.
FAR_RATIO_OF_FIRST_NORM = 25.0
# With fewer layers, there is no telling which one is odd.
FEWEST_LAYERS = 3


@dataclass(frozen=True, slots=True)
class Outlier:
    tensor: str
    role: str
    """`blk.*.attn_q.weight`"""
    rms: float
    median_rms: float


@dataclass(frozen=True, slots=True)
class ModelStatistics:
    model: Model
    tensors: dict[str, Statistics]
    """In the order of the tensor table."""
    skipped: dict[str, str]
    """The reason, for each tensor that was not measured."""
    groups: tuple[tuple[Group, Statistics], ...]
    """Of the measured tensors."""
    total: Statistics
    outliers: tuple[Outlier, ...]


def model_statistics(
    model: Model, match: str | None = None, progress: Progress = no_progress
) -> ModelStatistics:
    chosen = _matching(model, match)
    checked = in_file_order(model, model.tensors_by_name.values())
    wanted = [(tensor, obstacle) for tensor, obstacle in checked if tensor.name in chosen]
    skipped = {tensor.name: str(obstacle) for tensor, obstacle in wanted if obstacle}
    readable = [tensor for tensor, obstacle in wanted if not obstacle]
    found = measure_all([stored(model, t) for t in readable], threads_for(model), progress)
    by_name = {tensor.name: result for tensor, result in zip(readable, found, strict=True)}
    tensors = {name: by_name[name] for name in chosen if name in by_name}
    groups = tuple(
        (group, merge(tensors[tensor.name] for tensor in group.tensors))
        for group in group_tensors(chosen[name] for name in tensors)
    )
    return ModelStatistics(model, tensors, skipped, groups, merge(found), tuple(_outliers(tensors)))


def _matching(model: Model, match: str | None) -> dict[str, Tensor]:
    if match is None:
        return model.tensors_by_name
    pattern = compile_pattern(match, "--match")
    chosen = {name: t for name, t in model.tensors_by_name.items() if pattern.search(name)}
    if not chosen:
        remedy = nearest(match, model.tensors_by_name) or "`ggufscope dump --full` lists them."
        raise UsageError(f"no tensor matches {match}", source=model.source.name, remedy=remedy)
    return chosen


def _outliers(tensors: dict[str, Statistics]) -> Iterator[Outlier]:
    roles: dict[str, dict[str, float]] = defaultdict(dict)
    for name, found in tensors.items():
        if found.rms is not None:
            roles[parse_name(name).pattern][name] = found.rms
    for role, layers in roles.items():
        typical = median(layers.values())
        if len(layers) < FEWEST_LAYERS or not 0 < typical < math.inf:
            continue
        distances = {
            name: abs(math.log(rms) - math.log(typical)) if rms else math.inf
            for name, rms in layers.items()
        }
        far = FAR_DEVIATIONS * median(distances.values())
        for name, distance in distances.items():
            small_first = "norm" in role and parse_name(name).layer == 0 and layers[name] < typical
            if distance > max(far, math.log(FAR_RATIO_OF_FIRST_NORM if small_first else FAR_RATIO)):
                yield Outlier(name, role, layers[name], typical)
