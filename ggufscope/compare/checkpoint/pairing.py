"""Works out, from a checkpoint, what each tensor of its GGUF should hold."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate

import gguf
import numpy as np

from ggufscope.architectures import conversion as record
from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.converting import options
from ggufscope.compare.checkpoint.config import ConfigScope
from ggufscope.compare.checkpoint.decoding import MXFP4
from ggufscope.compare.tensors import transforms
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.model.names import parse_name
from ggufscope.values.data import InMemory, Values

PERMUTED = "rope-permuted"
# The converter computes in F16 if that is the source's type.
_F16_ARITHMETIC = 1e-3
_F32_ARITHMETIC = 1e-6
# An index of the axis is kept. The longest real one has 131,072 entries.
_MAX_GATHERED = 2**22


class _Unfit(Exception):
    """The text says what the step needed, and did not get."""


def after_step(
    ref: TensorRef, step: record.Step, scope: ConfigScope, head_size: int = 0
) -> TensorRef:
    """`head_size` serves where nothing gives the number of heads."""
    if ref.values is None or not ref.values.size or not ref.values.shape:
        return ref
    try:
        return _after(ref, ref.values, step, scope, head_size)
    except _Unfit as unfit:
        return ref.unreadable(str(unfit))


def _after(
    ref: TensorRef, values: Values, step: record.Step, scope: ConfigScope, head_size: int
) -> TensorRef:
    rows = values.shape[0]
    match step:
        case record.Transpose() if transforms.can_transpose(values):
            return ref.after("transposed", transforms.Transposed(values))
        case record.PermuteForRope():
            heads = scope.count(step.heads) or (rows // head_size if head_size else 0)
            if not heads or not transforms.can_permute(values, heads):
                raise _Unfit(f"the source's rows do not divide into {heads} heads")
            return ref.after(PERMUTED, transforms.RopePermuted(values, heads))
        case record.SplitPairs():
            index = _pairs_split(rows, scope.count(step.head_size), scope.count(step.rotated))
            return ref.after("RoPE pairs split", transforms.Gathered(values, 0, index))
        case record.AddOne():
            return _computed(ref).after("plus one", transforms.Mapped(values, lambda x: x + 1))
        case record.NegateExp():
            negated = transforms.Mapped(values, lambda part: -np.exp(part))
            return _computed(ref, _F32_ARITHMETIC).after("as -exp(x)", negated)
        case record.Multiply():
            return _multiplied(ref, values, step, scope)
        case record.Gather():
            index = _gathering(values, step, scope)
            return ref.after(step.text, transforms.Gathered(values, step.axis, index))
        case record.KeepRows():
            start = scope.count(step.start)
            stop = rows if step.stop is None else min(rows, scope.count(step.stop))
            if 0 < stop - start < rows:
                text = f"from row {start}" if start else f"first {stop} rows"
                return ref.after(text, transforms.rows_of(values, start, stop))
        case record.PadRows() if rows < (wanted := scope.count(step.rows)):
            return ref.after(f"padded to {wanted} rows", transforms.padded(values, wanted))
        case record.Reshape():
            if not (parts := scope.count(step.parts)) or rows % parts:
                raise _Unfit(f"the source's rows do not divide into {parts} groups")
            shape = (parts, rows // parts, *values.shape[1:])
            return ref.after(f"as {parts} groups", transforms.reshaped(values, shape))
    return ref


def _computed(ref: TensorRef, error: float = 0.0) -> TensorRef:
    return replace(ref, rounding=ref.rounding + (_F16_ARITHMETIC if ref.type == "F16" else error))


def _multiplied(
    ref: TensorRef, values: Values, step: record.Multiply, scope: ConfigScope
) -> TensorRef:
    factor, start, rows = scope.value(step.factor), scope.count(step.first_row), values.shape[0]
    stop = rows if step.rows is None else start + scope.count(step.rows)
    if factor is None or not start < stop <= rows:
        raise _Unfit("config.json does not give the multipliers that are folded into it")
    where = f"rows {start}-{stop - 1} " if stop - start < rows else ""
    scaled = transforms.multiplied(values, factor, start, stop)
    return _computed(ref).after(f"{where}times {factor:g}", scaled)


def _pairs_split(rows: int, head: int, rotated: int) -> np.ndarray:
    if not 0 < rotated <= head or rows % head or rows > _MAX_GATHERED:
        raise _Unfit(f"the source's rows do not divide into heads of {head}")
    heads = np.arange(rows).reshape(-1, head)
    return np.hstack([heads[:, :rotated:2], heads[:, 1:rotated:2], heads[:, rotated:]]).reshape(-1)


def _gathering(values: Values, step: record.Gather, scope: ConfigScope) -> np.ndarray:
    shares = [scope.count(share) for share in step.shares]
    skip, repeat = scope.count(step.skip), scope.count(step.repeat)
    has_axis = -len(values.shape) <= step.axis < len(values.shape)
    length = (values.shape[step.axis] if has_axis else 0) - skip
    run = sum(shares) * repeat
    groups = length // max(run, 1) if step.groups is None else scope.count(step.groups)
    if not all((*shares, repeat, groups)):
        raise _Unfit(f"config.json does not give the sizes for this step: {step.text}")
    if not 0 < length <= _MAX_GATHERED - skip or length % (groups * run):
        raise _Unfit(f"its shape and config.json's sizes do not fit this step: {step.text}")
    runs = np.arange(skip, skip + length).reshape(groups, repeat, -1).swapaxes(0, 1)
    unit = length // (groups * run)
    parts = np.split(runs, [unit * end for end in accumulate(shares[:-1])], axis=2)
    kept = [parts[n].reshape(-1) for n in step.take or range(len(parts))]
    return np.concatenate([np.arange(skip), *kept])


_GATE_UP = "ffn_gate_up_exps"
_EMBEDDING, _OUTPUT, _CLASSIFIER = "token_embd.weight", "output.weight", "cls.output.weight"
_HEAD = "lm_head.weight"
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
        for name, ref in named:
            if key := next((k.key for k in into_keys if re.search(k.pattern, name)), None):
                self.pairing.arrays.setdefault(key, {})[parse_name(name).layer or 0] = ref
                continue
            # Checkpoints of a base model, with no head, leave out the prefix.
            tries = (names.get_name(n, (".weight", ".bias")) for n in (name, f"model.{name}"))
            # The map has no head for an architecture that always ties it.
            self._place(next(filter(None, tries), _OUTPUT if name == _HEAD else name), ref)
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
        for name, ref in sources.items():
            for rule, pattern in zip(rules, patterns, strict=True):
                if not (found := pattern.search(name)) or _LONG_NUMBER.search(name):
                    continue
                if isinstance(rule, record.Rename):
                    name = pattern.sub(rule.replacement, name)
                elif isinstance(rule, record.Renumber):
                    number = self.scope.at(int(found[0])).value(rule.number)
                    name = name if number is None else pattern.sub(str(number), name, 1)
                elif self.scope.at(parse_name(name).layer or 0).value(rule.when):
                    self.pairing.dropped |= dict.fromkeys(ref.sources, rule.reason)
                    break
            else:
                yield name, ref

    def _stacked(self, named: list[_Named]) -> list[_Named]:
        for rule in self.conversion.all(record.StackTensors):
            single, stacks = [], defaultdict[str, dict[int, TensorRef]](dict)
            for name, ref in named:
                if number := re.search(rf"{rule.pattern}(?=\.)", name):
                    rest = name[: number.start()] + name[number.end() :]
                    stacks[rest][int(number[0][1:10])] = ref
                else:
                    single.append((name, ref))
            named = single + [(name, _stack(parts)) for name, parts in stacks.items()]
        return named

    def _rewritten(self, rewrite: record.Rewrite, name: str, ref: TensorRef) -> Iterator[_Named]:
        if not re.search(rewrite.pattern, name) or not self._holds(rewrite, ref):
            yield name, ref
            return
        for replacement, steps in rewrite.outputs:
            made = ref
            for step in steps:
                made = after_step(made, step, self.scope, self.head_size)
            yield re.sub(rewrite.pattern, replacement, name, count=1), made

    def _holds(self, rewrite: record.Rewrite, ref: TensorRef) -> bool:
        *_, rows, columns = (0, 0, *ref.shape)
        given = {options.SOURCE_ROWS.name: rows, options.SOURCE_COLUMNS.name: columns}
        given[options.SOURCE_PACKED.name] = ref.type == MXFP4
        return bool(replace(self.scope, given=given).value(rewrite.when))

    def _place(self, target: str, ref: TensorRef) -> None:
        first = self.pairing.expected.setdefault(target, ref)
        if first is ref:
            return
        if _same(first, ref, self.values):
            self.pairing.dropped[ref.sources[0]] = f"a copy of {first.sources[0]}"
        else:
            self.pairing.expected[f"{target} ({ref.sources[0]})"] = ref

    def _fuse_as_the_model_does(self) -> None:
        """Either file may hold the experts' gate and up matrices in one tensor, gate first."""
        expected, held = self.pairing.expected, self.model.tensors_by_name
        for name in [name for name in (*expected, *held) if _GATE_UP in name]:
            halves = [name.replace(_GATE_UP, role) for role in ("ffn_gate_exps", "ffn_up_exps")]
            if name not in held and (whole := _experts(expected.get(name))):
                ref = expected.pop(name)
                for second, half in enumerate(halves):
                    step = "second half" if second else "first half"
                    expected[half] = ref.after(step, transforms.half_of_each(whole, bool(second)))
            elif name not in expected:
                gate, up = (_experts(expected.get(half)) for half in halves)
                if gate and up and gate.shape == up.shape:
                    first, last = map(expected.pop, halves)
                    ref = replace(first, sources=first.sources + last.sources)
                    expected[name] = ref.after("fused", transforms.concatenate(gate, up))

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
                if _OUTPUT not in held and (whole := expected.pop(_OUTPUT, None)):
                    self.pairing.dropped[whole.sources[0]] = "a reranker needs only two rows"

    def _generate(self) -> None:
        for tensor in self.conversion.all(record.Generate):
            found = self.scope.value(tensor.values)
            if found and isinstance(found, list) and all(map(_is_real, found)):
                values = InMemory(np.array(found, np.float64), (len(found),))
                ref = TensorRef("F32", values.shape, values, sources=("config.json",))
                self.pairing.expected[tensor.name] = replace(ref, rounding=_GENERATED_ERROR)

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
    return bool(drop.unless_present) and any(re.search(drop.unless_present, n) for n in sources)


def _is_real(value: object) -> bool:
    return isinstance(value, float) or (type(value) is int and abs(value) < 2**63)


def _stack(experts: dict[int, TensorRef]) -> TensorRef:
    parts = [experts[number] for number in sorted(experts)]
    sources = tuple(name for part in parts for name in part.sources)
    ref = replace(parts[0], shape=(len(parts), *parts[0].shape), sources=sources)
    values = [part.values for part in parts if part.values and part.shape == parts[0].shape]
    if len(values) != max(experts) + 1:
        return ref.unreadable(ref.reason or "the checkpoint's experts are incomplete or unalike")
    return ref.after("stacked", transforms.stacked(values))


def _experts(ref: TensorRef | None) -> Values | None:
    if ref and len(ref.shape) == 3 and ref.shape[0] <= transforms.MAX_MATRICES:
        return ref.values
    return None


def _same(a: TensorRef, b: TensorRef, values: bool) -> bool:
    if not a.values or not b.values or a.shape != b.shape:
        return False
    return not values or not measure_pair(a.values, b.values).max_error
