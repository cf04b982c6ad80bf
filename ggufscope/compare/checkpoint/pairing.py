"""Works out, from a checkpoint, what each tensor of its GGUF should hold."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import gguf

from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.conversions import CONVERSIONS, PLAIN
from ggufscope.compare.checkpoint.config_json import HEADS, KV_HEADS, Config
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.tensors import transforms
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.sides import Heads, Side
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.names import parse_name
from ggufscope.values.data import InMemory, Stored, Values

_EXPERT = re.compile(r"(?<=\.experts)\.([0-9]{1,9})(?=\.)")
_GATE_UP = "ffn_gate_up_exps"
_EMBEDDING, _OUTPUT = "token_embd.weight", "output.weight"
# The converter works these out in float32.
_GENERATED_ERROR = 1e-4


@dataclass(slots=True)
class Pairing:
    expected: dict[str, Side] = field(default_factory=dict)
    """By GGUF name. A tensor that has none keeps its own, and pairs with nothing."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Source tensors that a GGUF does not need, with the reason."""


def heads_of(model: Model, config: Config) -> Heads:
    """By the config if it says, since the GGUF's own counts are what is in question."""
    query = config.count(*HEADS)
    return Heads(query, config.count(*KV_HEADS) or query) if query else Heads.of(model)


def pair_tensors(model: Model, checkpoint: Checkpoint, config: Config, values: bool) -> Pairing:
    """Without `values`, tensors that should be copies of each other are taken to be."""
    return _Pairer(model, config, values).run(checkpoint)


class _Pairer:
    def __init__(self, model: Model, config: Config, values: bool) -> None:
        self.model, self.config, self.values = model, config, values
        self.conversion = CONVERSIONS.get(model.architecture or "", PLAIN)
        self.heads = heads_of(model, config)
        self.pairing = Pairing()

    def run(self, checkpoint: Checkpoint) -> Pairing:
        renamed = self._renamed(checkpoint)
        names = self._name_map(renamed)
        for name, side in renamed:
            # Checkpoints of a base model, with no head, leave out the prefix.
            tries = (names.get_name(n, (".weight", ".bias")) for n in (name, f"model.{name}"))
            target = next(filter(None, tries), None)
            self._place(target or name, self._transformed(name, target or "", side))
        self._fuse_as_the_model_does()
        self._tie_output()
        for name, factors in self.config.generated_tensors().items():
            values = InMemory(factors, factors.shape)
            side = Side("F32", factors.shape, values, sources=("config.json",))
            self.pairing.expected[name] = replace(side, rounding=_GENERATED_ERROR)
        return self.pairing

    def _renamed(self, checkpoint: Checkpoint) -> list[tuple[str, Side]]:
        """Under the names that the gguf package knows, with experts stacked."""
        found, experts = [], defaultdict[str, dict[int, Side]](dict)
        for original, (source, entry) in checkpoint.tensors.items():
            name = original
            for pattern, replacement in self.conversion.renames:
                name = re.sub(pattern, replacement, name)
            if why := next((w for p, w in self.conversion.dropped if re.search(p, name)), None):
                self.pairing.dropped[original] = why
                continue
            side = Side(entry.dtype, entry.shape, None, sources=(original,))
            if entry.kind:
                side = replace(side, values=Stored(source, entry.offset, entry.shape, entry.kind))
            else:
                side = side.unreadable(f"the checkpoint's type {entry.dtype} cannot be decoded")
            if expert := _EXPERT.search(name):
                experts[_EXPERT.sub("", name, 1)][int(expert[1])] = side
            else:
                found.append((name, side))
        return found + [(name, _stack(parts)) for name, parts in experts.items()]

    def _name_map(self, renamed: list[tuple[str, Side]]) -> gguf.TensorNameMap:
        known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
        architecture = known.get(self.model.architecture or "")
        if architecture not in gguf.MODEL_TENSORS or self.model.kind != "model":
            raise UsageError(
                f"there is no map from checkpoint names to those of this {self.model.kind}, "
                f"whose architecture is {self.model.architecture or 'not given'}",
                source=self.model.source.name,
                remedy="Compare it with another GGUF instead.",
            )
        last = max((parse_name(name).layer or 0 for name, _ in renamed), default=0)
        return gguf.get_tensor_name_map(architecture, min(last + 1, MAX_LAYERS))

    def _transformed(self, name: str, target: str, side: Side) -> Side:
        conversion, values = self.conversion, side.values
        if values is None or not values.size or not values.shape:
            return side
        if re.search(conversion.transposed, name) and len(values.shape) == 2:
            return side.after("transposed", transforms.Transposed(values))
        if re.search(conversion.permuted, name):
            if not transforms.can_permute(values, heads := self.heads.count_for(target)):
                return side.unreadable(f"the source's rows do not divide into {heads} heads")
            return side.after("rope-permuted", transforms.RopePermuted(values, heads))
        if re.search(conversion.plus_one, name):
            # The converter adds in F16 if that is the source's type.
            side = replace(side, rounding=5e-4 if side.type == "F16" else 0.0)
            return side.after("plus one", transforms.Mapped(values, lambda part: part + 1))
        return self._trimmed(target, side, values)

    def _trimmed(self, target: str, side: Side, values: Values) -> Side:
        rows, first = values.shape[0], self.config.position_offset
        if target == "position_embd.weight" and 0 < first < rows:
            return side.after(f"from row {first}", transforms.rows_of(values, first, rows))
        tokens = len(self.model.strings(gguf.Keys.Tokenizer.LIST) or ())
        if target == _EMBEDDING and self.conversion.trims_vocabulary and 0 < tokens < rows:
            return side.after(f"first {tokens} rows", transforms.rows_of(values, 0, tokens))
        return side

    def _place(self, target: str, side: Side) -> None:
        first = self.pairing.expected.setdefault(target, side)
        if first is side:
            return
        if _same(first, side, self.values):
            self.pairing.dropped[side.sources[0]] = f"a copy of {first.sources[0]}"
        else:
            self.pairing.expected[f"{target} ({side.sources[0]})"] = side

    def _fuse_as_the_model_does(self) -> None:
        """Either file may hold the experts' gate and up matrices in one tensor, gate first."""
        expected, held = self.pairing.expected, self.model.tensors_by_name
        for name in [name for name in (*expected, *held) if _GATE_UP in name]:
            halves = [name.replace(_GATE_UP, role) for role in ("ffn_gate_exps", "ffn_up_exps")]
            if name not in held and (whole := _experts(expected.get(name))):
                side = expected.pop(name)
                for second, half in enumerate(halves):
                    step = "second half" if second else "first half"
                    expected[half] = side.after(step, transforms.half_of_each(whole, bool(second)))
            elif name not in expected:
                gate, up = (_experts(expected.get(half)) for half in halves)
                if gate and up and gate.shape == up.shape:
                    first, last = map(expected.pop, halves)
                    side = replace(first, sources=first.sources + last.sources)
                    expected[name] = side.after("fused", transforms.side_by_side(gate, up))

    def _tie_output(self) -> None:
        """Where the output matrix is the embedding, either file may leave it out."""
        expected, held = self.pairing.expected, _OUTPUT in self.model.tensors_by_name
        embedding, output = expected.get(_EMBEDDING), expected.get(_OUTPUT)
        if embedding and held and not output:
            expected[_OUTPUT] = replace(embedding, steps=(*embedding.steps, "tied"))
        elif embedding and output and not held and _same(embedding, output, self.values):
            self.pairing.dropped[expected.pop(_OUTPUT).sources[0]] = "tied to the token embedding"


def _stack(experts: dict[int, Side]) -> Side:
    parts = [experts[number] for number in sorted(experts)]
    sources = tuple(part.sources[0] for part in parts)
    side = replace(parts[0], shape=(len(parts), *parts[0].shape), sources=sources)
    values = [part.values for part in parts if part.values and part.shape == parts[0].shape]
    if len(values) != max(experts) + 1:
        return side.unreadable(side.reason or "the checkpoint's experts are incomplete or unalike")
    return side.after("stacked", transforms.stacked(values))


def _experts(side: Side | None) -> Values | None:
    if side and len(side.shape) == 3 and side.shape[0] <= transforms.MAX_MATRICES:
        return side.values
    return None


def _same(a: Side, b: Side, values: bool) -> bool:
    if not a.values or not b.values or a.shape != b.shape:
        return False
    return not values or not measure_pair(a.values, b.values).max_error
