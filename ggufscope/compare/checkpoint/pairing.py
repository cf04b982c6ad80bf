"""Works out, from a checkpoint, what each tensor of its GGUF should hold."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import gguf
import numpy as np

from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.converting import options, record
from ggufscope.compare.checkpoint.config_json import ConfigScope
from ggufscope.compare.checkpoint.decoding import MXFP4
from ggufscope.compare.checkpoint.steps import after_step
from ggufscope.compare.tensors import transforms
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.model.names import parse_name
from ggufscope.values.data import InMemory, Values

_GATE_UP = "ffn_gate_up_exps"
_EMBEDDING, _OUTPUT, _CLASSIFIER = "token_embd.weight", "output.weight", "cls.output.weight"
_TOWER_UP = re.compile(r"v\.blk\.\d+\.ffn_up\.weight")
# The converter works these out in float32.
_GENERATED_ERROR = 1e-4
_LONG_NUMBER = re.compile(r"\d{10}")

_Named = tuple[str, TensorRef]


@dataclass(slots=True)
class Pairing:
    expected: dict[str, TensorRef] = field(default_factory=dict)
    """By GGUF name. A tensor that has none keeps its own, and pairs with nothing."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Source tensors that a GGUF does not need, with the reason."""
    arrays: dict[str, dict[int, TensorRef]] = field(default_factory=dict)
    """Source tensors that become the entries of a key, by key and block."""


class Pairer:
    def __init__(
        self, conversion: record.Conversion, scope: ConfigScope, values: bool, head_size: int = 0
    ) -> None:
        """Without `values`, tensors that should be copies of each other are taken to be."""
        self.conversion, self.scope, self.model = conversion, scope, scope.parameters.model
        self.values, self.head_size = values, head_size
        self.pairing = Pairing()

    def whole_model(self, sources: Mapping[str, TensorRef]) -> Pairing:
        self.each_tensor(sources)
        self._fuse_as_the_model_does()
        self._swap_as_the_model_does()
        self._answer_head()
        self._tie_output()
        self._generate()
        return self.pairing

    def each_tensor(self, sources: Mapping[str, TensorRef]) -> Pairing:
        named = self._stacked(list(self._renamed(sources)))
        for rewrite in self.conversion.all(record.Rewrite):
            named = [made for each in named for made in self._rewritten(rewrite, *each)]
        last = max((parse_name(name).layer or 0 for name, _ in named), default=0)
        architectures = (self.model.architecture or "", self.conversion.names_as)
        names = _name_map(architectures, min(last + 1, MAX_LAYERS))
        into_keys = self.conversion.all(record.IntoKey)
        for name, side in named:
            if key := next((k.key for k in into_keys if re.search(k.pattern, name)), None):
                self.pairing.arrays.setdefault(key, {})[parse_name(name).layer or 0] = side
                continue
            # Checkpoints of a base model, with no head, leave out the prefix.
            tries = (names.get_name(n, (".weight", ".bias")) for n in (name, f"model.{name}"))
            self._place(next(filter(None, tries), name), side)
        return self.pairing

    def _renamed(self, sources: Mapping[str, TensorRef]) -> Iterator[_Named]:
        """Under the names that the gguf package knows, and without those that are dropped."""
        rules = [
            rule
            for rule in self.conversion.in_order()
            if isinstance(rule, record.Rename | record.Renumber)
            or (isinstance(rule, record.Drop) and not _spared(rule, sources))
        ]
        patterns = [re.compile(rule.pattern) for rule in rules]
        for name, side in sources.items():
            for rule, pattern in zip(rules, patterns, strict=True):
                if not (found := pattern.search(name)) or _LONG_NUMBER.search(name):
                    continue
                if isinstance(rule, record.Rename):
                    name = pattern.sub(rule.replacement, name)
                elif isinstance(rule, record.Renumber):
                    number = self.scope.at(int(found[0])).value(rule.number)
                    name = name if number is None else pattern.sub(str(number), name, 1)
                elif self.scope.at(parse_name(name).layer or 0).value(rule.when):
                    self.pairing.dropped |= dict.fromkeys(side.sources, rule.reason)
                    break
            else:
                yield name, side

    def _stacked(self, named: list[_Named]) -> list[_Named]:
        for pile in self.conversion.all(record.Pile):
            single, piles = [], defaultdict[str, dict[int, TensorRef]](dict)
            for name, side in named:
                if number := re.search(rf"{pile.pattern}(?=\.)", name):
                    rest = name[: number.start()] + name[number.end() :]
                    piles[rest][int(number[0][1:10])] = side
                else:
                    single.append((name, side))
            named = single + [(name, _stack(parts)) for name, parts in piles.items()]
        return named

    def _rewritten(self, rewrite: record.Rewrite, name: str, side: TensorRef) -> Iterator[_Named]:
        if not re.search(rewrite.pattern, name) or not self._holds(rewrite, side):
            yield name, side
            return
        for replacement, steps in rewrite.outputs:
            made = side
            for step in steps:
                made = after_step(made, step, self.scope, self.head_size)
            yield re.sub(rewrite.pattern, replacement, name, count=1), made

    def _holds(self, rewrite: record.Rewrite, side: TensorRef) -> bool:
        *_, rows, columns = (0, 0, *side.shape)
        given = {options.SOURCE_ROWS.name: rows, options.SOURCE_COLUMNS.name: columns}
        given[options.SOURCE_PACKED.name] = side.type == MXFP4
        return bool(replace(self.scope, given=given).value(rewrite.when))

    def _place(self, target: str, side: TensorRef) -> None:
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
                    expected[name] = side.after("fused", transforms.concatenate(gate, up))

    def _swap_as_the_model_does(self) -> None:
        """Older projectors have `ffn_up` and `ffn_down` the other way round. llama.cpp sees that
        by their shapes, and so do we."""
        expected, held = self.pairing.expected, self.model.tensors_by_name
        for name in filter(_TOWER_UP.fullmatch, held):
            up = expected.get(name)
            if up and up.shape != held[name].shape == up.shape[::-1]:
                for one in (name, name.replace(".weight", ".bias")):
                    other = one.replace("ffn_up", "ffn_down")
                    if one in expected and other in expected:
                        expected[one], expected[other] = expected[other], expected[one]

    def _answer_head(self) -> None:
        expected, held = self.pairing.expected, self.model.tensors_by_name
        matrix = expected.get(_OUTPUT) or expected.get(_EMBEDDING)
        if _CLASSIFIER not in held or _CLASSIFIER in expected or not matrix or not matrix.values:
            return
        for head in self.conversion.all(record.AnswerHead):
            tokens = self.model.strings(gguf.Keys.Tokenizer.LIST) or ()
            ids = {token: n for n, token in enumerate(tokens) if token in head.tokens}
            if len(ids) == len(head.tokens) and (max(ids.values()),) < matrix.shape[:1]:
                rows = transforms.Gathered(matrix.values, 0, np.array([*map(ids.get, head.tokens)]))
                expected[_CLASSIFIER] = matrix.after(f"rows for {' and '.join(head.tokens)}", rows)
                if _OUTPUT not in held:
                    expected.pop(_OUTPUT, None)

    def _generate(self) -> None:
        for tensor in self.conversion.all(record.Generate):
            found = self.scope.value(tensor.values)
            if found and isinstance(found, list) and all(map(_is_real, found)):
                values = InMemory(np.array(found, np.float64), (len(found),))
                side = TensorRef("F32", values.shape, values, sources=("config.json",))
                self.pairing.expected[tensor.name] = replace(side, rounding=_GENERATED_ERROR)

    def _tie_output(self) -> None:
        """Where the output matrix is the embedding, either file may leave it out."""
        expected, held = self.pairing.expected, _OUTPUT in self.model.tensors_by_name
        embedding, output = expected.get(_EMBEDDING), expected.get(_OUTPUT)
        if embedding and held and not output:
            expected[_OUTPUT] = replace(embedding, steps=(*embedding.steps, "tied"))
        elif embedding and output and not held and _same(embedding, output, self.values):
            self.pairing.dropped[expected.pop(_OUTPUT).sources[0]] = "tied to the token embedding"


@lru_cache(2)
def _name_map(architectures: tuple[str, ...], blocks: int) -> gguf.TensorNameMap:
    """That of the first architecture that the gguf package has."""
    known = {gguf.MODEL_ARCH_NAMES[member]: member for member in gguf.MODEL_TENSORS}
    found = next(known[name] for name in architectures if name in known)
    return gguf.get_tensor_name_map(found, blocks)


def _spared(drop: record.Drop, sources: Mapping[str, TensorRef]) -> bool:
    return bool(drop.unless_beside) and any(re.search(drop.unless_beside, n) for n in sources)


def _is_real(value: object) -> bool:
    return isinstance(value, float) or (type(value) is int and abs(value) < 2**63)


def _stack(experts: dict[int, TensorRef]) -> TensorRef:
    parts = [experts[number] for number in sorted(experts)]
    sources = tuple(name for part in parts for name in part.sources)
    side = replace(parts[0], shape=(len(parts), *parts[0].shape), sources=sources)
    values = [part.values for part in parts if part.values and part.shape == parts[0].shape]
    if len(values) != max(experts) + 1:
        return side.unreadable(side.reason or "the checkpoint's experts are incomplete or unalike")
    return side.after("stacked", transforms.stacked(values))


def _experts(side: TensorRef | None) -> Values | None:
    if side and len(side.shape) == 3 and side.shape[0] <= transforms.MAX_MATRICES:
        return side.values
    return None


def _same(a: TensorRef, b: TensorRef, values: bool) -> bool:
    if not a.values or not b.values or a.shape != b.shape:
        return False
    return not values or not measure_pair(a.values, b.values).max_error
