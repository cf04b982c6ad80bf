"""Makes a finding of a rule's hit: where it lies, and its fingerprint."""

import hashlib
import json

from ggufscope.checks.results import Finding
from ggufscope.checks.rule import Hit, Rule
from ggufscope.model.model import Model


def finding_of(rule: Rule, hit: Hit, model: Model | None) -> Finding:
    severity = hit.severity or rule.severity
    shard, offset = _place(hit, model) if model else (0, hit.offset)
    split = model is not None and model.shard_count > 1 and offset is not None
    facts = json.dumps([rule.name, severity, hit.about, sorted(hit.keys), sorted(hit.tensors)])
    return Finding(
        rule.name,
        severity,
        hit.message,
        hit.hint or rule.hint,
        hit.tensors,
        hit.keys,
        shard + 1 if split else None,
        offset,
        hashlib.sha256(facts.encode()).hexdigest()[:16],
    )


def _place(hit: Hit, model: Model) -> tuple[int, int | None]:
    tensor = next(filter(None, map(model.tensors_by_name.get, hit.tensors)), None)
    if hit.offset is not None:
        own = tensor.shard if tensor else min(model.shards)
        return own if hit.shard is None else hit.shard, hit.offset
    if tensor:
        return tensor.shard, tensor.data_offset
    field = next(filter(None, map(model.fields.get, hit.keys)), None)
    return min(model.shards), field.offset if field else None
