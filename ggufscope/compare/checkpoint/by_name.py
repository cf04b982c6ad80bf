"""Compares a GGUF with its checkpoint by tensor name, where the converter keeps the names."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

from ggufscope.architectures import spec_for
from ggufscope.compare.checkpoint.config import Config
from ggufscope.compare.checkpoint.decoding import source_tensors
from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.compare.metadata.items import DiffItem, setting_item
from ggufscope.compare.tensors.diagnosis import Diagnosis
from ggufscope.compare.tensors.distance import measure_pair
from ggufscope.compare.tensors.pairs import Options, TensorDiff, compare_tensors
from ggufscope.compare.tensors.refs import Heads, TensorRef, tensor_refs
from ggufscope.compare.tensors.transforms import reshaped
from ggufscope.describe.grouping import compile_pattern
from ggufscope.errors import UsageError
from ggufscope.model.model import Kind, Model
from ggufscope.model.state_dict import (
    ORIGINAL_SHAPE,
    TITLES,
    as_ggml_holds,
    common_prefixes,
    components,
    is_diffusion,
    shapes,
    splits,
    squeezed,
)
from ggufscope.progress import Progress
from ggufscope.text import listing, plural, shorten
from ggufscope.values.data import Stored

T = TypeVar("T")

_MOST_COMPONENTS = 8
# A tied matrix is one of a few with its shape. This bounds the reading for one that is not tied.
_MOST_COPIES_TRIED = 4
_NOT_WEIGHTS = {
    r"\Amodel_ema\.": "the moving average that training keeps",
    r"\A(betas|logvar|(sqrt_|log_)?\w*alphas_cumprod(_prev)?|posterior_\w+|denoiser\.sigmas)\Z": (
        "the noise schedule, which a runtime works out"
    ),
    r"(\A|\.)(position_ids|num_batches_tracked|_extra_state|accum_\w+|scaled_fp8|comfy_quant)\Z": (
        "bookkeeping, not weights"
    ),
}
# ComfyUI's names for the scales of FP8 weights, and those that they are decoded under.
_SCALE_NAMES = {".scale_weight": ".weight_scale", ".scale_input": ".input_scale"}
_OTHER_AXES = Diagnosis("reshaped", "the right values, but PyTorch's loaders need the axes of 1")
_LLAMA_CPP_NAME = re.compile(r"(\A|\.)blk\.[0-9]")


def renamed(tensors: Mapping[str, T], rules: Sequence[str]) -> dict[str, T]:
    """Apply each `REGEX=TEXT` to every name, in order. A name that ends up empty is left out."""
    names = {name: name for name in tensors}
    for rule in rules:
        # The last sign, since a lookahead has one too.
        pattern, sign, text = rule.rpartition("=")
        if not pattern or not sign:
            remedy = r"To take off a prefix: --rename '^module\.='."
            raise UsageError(f"--rename: {rule} is not REGEX=TEXT", remedy=remedy)
        compiled = compile_pattern(pattern, "--rename")
        try:
            names = {old: compiled.sub(text, new) for old, new in names.items()}
        except (re.error, IndexError) as error:
            remedy = r"In TEXT, \1 stands for the first group of REGEX."
            raise UsageError(f"--rename: {rule}: {error}", remedy=remedy) from None
    sources: dict[str, str] = {}
    for old, new in names.items():
        if new and (first := sources.setdefault(new, old)) != old:
            both = f"{shorten(first, 80)} and {shorten(old, 80)}"
            cause = f"--rename gives {both} one name, {shorten(new, 80)}"
            raise UsageError(cause, remedy="Make the pattern narrower.")
    return {new: tensors[old] for new, old in sources.items()} if rules else dict(tensors)


class _Prefixes(NamedTuple):
    """What to take off the names on each side, so that they are the same."""

    ours: str
    theirs: str


def _best_prefixes(
    ours: Mapping[str, tuple[int, ...]], theirs: Mapping[str, tuple[int, ...]]
) -> _Prefixes:
    """Choose the prefixes that pair the most names, then the most shapes, then the shortest.

    A GGUF's prefix is one that most of its names have, or a component's.
    """
    parts = Counter(component.prefix for component in components(ours).values())
    counts = common_prefixes(ours) | dict(parts.most_common(_MOST_COMPONENTS))
    names: Counter[_Prefixes] = Counter()
    sizes: Counter[_Prefixes] = Counter()
    for name, shape in theirs.items():
        for prefix, rest in splits(name):
            for own in counts:
                if own + rest in ours:
                    names[pair := _Prefixes(own, prefix)] += 1
                    sizes[pair] += ours[own + rest] == shape

    def rank(pair: _Prefixes) -> tuple[int, int, bool, int]:
        return names[pair], sizes[pair], "ema" not in pair.theirs, -len(pair.ours + pair.theirs)

    # A few names, such as `weight`, pair under some prefixes by chance.
    likely = (pair for pair in names if not any(pair) or 2 * names[pair] > counts[pair.ours])
    return max(likely, key=rank, default=_Prefixes("", ""))


class NameComparison:
    """Pairs tensors that have the same name, after a prefix on either side."""

    def __init__(self, model: Model, checkpoint: Checkpoint) -> None:
        self.model, self._shapes = model, shapes(model)
        tensors = {self._scale_name(n, checkpoint): t for n, t in checkpoint.tensors.items()}
        decoded = source_tensors(
            replace(checkpoint, tensors=tensors), Config(checkpoint.config or {})
        )
        self._sources, self._packed = decoded.refs, decoded.packed
        self.dropped = dict(decoded.dropped)
        """Source tensors that a GGUF does not need, with the reason. `tensors` completes it."""
        self._prefixes = _best_prefixes(
            self._shapes, {name: ref.shape for name, ref in self._sources.items()}
        )
        self._pairs = self._paired()
        self._diffusion = is_diffusion(model)
        self._as_ggml: list[str] = []

    @classmethod
    def of(cls, model: Model, checkpoint: Checkpoint) -> Self | None:
        """Return None for a file whose tensors have llama.cpp's names, or should have."""
        if model.kind not in (Kind.FOREIGN, Kind.MODEL) or spec_for(model.architecture):
            return None
        found = cls(model, checkpoint)
        own_names = not any(map(_LLAMA_CPP_NAME.search, model.tensors_by_name))
        return found if found._mostly_paired or (model.kind is Kind.FOREIGN and own_names) else None

    @property
    def settings(self) -> tuple[DiffItem, ...]:
        if not self._mostly_paired:
            message = (
                f"{len(self._pairs):,} of {plural(len(self._shapes), 'tensor')} have their "
                "names in the checkpoint. Give the checkpoint in the layout that was converted, or "
                "pair the names with --rename REGEX=TEXT"
            )
            return (setting_item("conversion", "not-verified", message),)
        if self.model.kind is Kind.MODEL:
            message = "the architecture is not known, so its keys and tokenizer were not compared"
            return (setting_item("conversion", "not-verified", message),)
        return ()

    @property
    def notes(self) -> tuple[str, ...]:
        """Complete once `tensors` has run."""
        sides = zip(self._prefixes, ("GGUF", "checkpoint"), strict=True)
        less = " and ".join(f"the {side}'s prefix {shorten(p)[:-1]}" for p, side in sides if p)
        notes = [f"Tensors were paired by name{', without ' if less else ''}{less}."]
        plain = ("general.", "split.", "quantize.", ORIGINAL_SHAPE)
        if keys := [shorten(key) for key in self.model.fields if not key.startswith(plain)]:
            notes.append(f"Nothing in the checkpoint was compared with {listing(keys, 8)}.")
        if self._as_ggml:
            notes.append(
                "stable-diffusion.cpp's converter drops leading axes of 1 and merges a fifth axis, "
                f"as in {listing([shorten(name, 80) for name in self._as_ggml], 2)}. PyTorch's "
                "loaders may refuse those shapes."
            )
        return tuple(notes)

    def tensors(
        self, values: bool, chosen: re.Pattern[str], tolerance: float | None, progress: Progress
    ) -> dict[str, TensorDiff]:
        """Compare the chosen tensors, worst first. Shapes are compared with their axes of 1."""
        ours, expected = tensor_refs(self.model), {}
        for name, ref in ours.items():
            if name in self._pairs:
                ours[name], expected[name] = self._in_one_shape(name, ref)
        self.dropped |= self._left_out(values)
        paired = set(self._pairs.values())
        for name, ref in self._sources.items():
            if name not in paired and name not in self.dropped:
                own = self._own_name(name) or name
                expected[f"{own} ({name})" if own in ours or own in expected else own] = ref
        options = Options(values, True, tolerance, Heads(0, 0), exact_shapes=True)
        found = compare_tensors(ours, expected, chosen.search, options, progress)
        reasons = self._reasons(len(expected) > len(self._pairs))
        return {name: self._qualified(each, reasons) for name, each in found.items()}

    @property
    def _mostly_paired(self) -> bool:
        """Whether most tensors have a pair, of the components that both sides have."""
        return 2 * len(self._pairs) > len(self._shapes) - len(self._added()) and bool(self._pairs)

    def _scale_name(self, name: str, checkpoint: Checkpoint) -> str:
        stem, dot, last = name.rpartition(".")
        usual = stem + _SCALE_NAMES.get(dot + last, dot + last)
        return name if usual in checkpoint.tensors else usual

    def _own_name(self, source: str) -> str | None:
        ours, theirs = self._prefixes
        return ours + source[len(theirs) :] if source.startswith(theirs) else None

    def _paired(self) -> dict[str, str]:
        """Return each GGUF name's source. What lies outside the prefixes pairs as it is."""
        moved = ((self._own_name(source), source) for source in self._sources)
        pairs = {own: source for own, source in moved if own and own in self._shapes}
        taken = set(pairs.values())
        return {n: n for n in self._shapes if n in self._sources and n not in taken} | pairs

    def _in_one_shape(self, name: str, ours: TensorRef) -> tuple[TensorRef, TensorRef]:
        """Give the source the stored shape if the GGUF has it right, since blocks follow that."""
        source, shape = self._sources[self._pairs[name]], self._shapes[name]
        # stable-diffusion.cpp writes no architecture, and reads shapes as ggml holds them.
        by_ggml = self._diffusion and self.model.architecture is None
        if by_ggml and shape != source.shape and shape == as_ggml_holds(source.shape):
            self._as_ggml.append(name)
        elif shape != source.shape:
            return _with_shape(ours, shape), source
        return ours, _with_shape(source, ours.shape)

    def _added(self) -> dict[str, str]:
        """Return the GGUF's tensors in components that have no pair at all, with the title."""
        parts = components(self._shapes)
        shared = {parts[name].prefix for name in self._pairs if name in parts}
        return {name: TITLES[c.name] for name, c in parts.items() if c.prefix not in shared}

    def _left_out(self, values: bool) -> dict[str, str]:
        """Return the source tensors that are absent on purpose, with the reason."""
        paired, parts = set(self._pairs.values()), components(self._sources)
        held = {parts[name].prefix for name in paired if name in parts}
        counts = Counter(parts.values())
        by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in self._pairs.values():
            by_shape[self._sources[name].shape].append(name)
        found = {}
        for name in self._sources if self._mostly_paired else ():
            if name in paired:
                continue
            if (part := parts.get(name)) and part.prefix not in held:
                count = plural(counts[part], "tensor")
                found[name] = f"the {TITLES[part.name]} ({count}), which the GGUF leaves out"
            elif reason := next((r for p, r in _NOT_WEIGHTS.items() if re.search(p, name)), None):
                found[name] = reason
            elif other := self._tied_to(name, by_shape[self._sources[name].shape], values):
                found[name] = f"tied to {shorten(other, 80)}"
        return found

    def _tied_to(self, name: str, candidates: Sequence[str], values: bool) -> str | None:
        """Find the embedding that a matrix outside the blocks is a copy of."""
        ours = self._sources[name].values
        if not ours or len(ours.shape) != 2 or re.search(r"\.[0-9]+\.", name):
            return None
        for other in candidates if len(candidates) <= _MOST_COPIES_TRIED else ():
            theirs = self._sources[other].values
            embedding = re.search("embed_tokens|token_emb|shared|wte", other)
            if embedding and theirs and not (values and measure_pair(ours, theirs).max_error):
                return other
        return None

    def _reasons(self, sources_left: bool) -> dict[str, str]:
        """Return why a tensor is not verified, by its status or else its name."""
        if self._packed:
            return dict.fromkeys(("only-a", "only-b", "reshaped"), "the checkpoint's is quantized")
        added = self._added() if self._mostly_paired else {}
        reasons = {name: f"the checkpoint has no such {title}" for name, title in added.items()}
        ours_left = len(self._shapes) > len(self._pairs) + len(added)
        # The runtimes of diffusion models go by the source's names, so another name is a fault.
        if not self._mostly_paired or (ours_left and sources_left and not self._diffusion):
            reasons["only-a"] = "the checkpoint has no tensor of this name; --rename can pair it"
            reasons["only-b"] = "the GGUF has no tensor of this name; --rename can pair it"
        return reasons

    def _qualified(self, found: TensorDiff, reasons: Mapping[str, str]) -> TensorDiff:
        if found.a and found.b and found.status != "reshaped":
            source = self._sources[self._pairs[found.name]]
            a, b = (
                replace(found.a, shape=self._shapes[found.name]),
                replace(found.b, shape=source.shape),
            )
            found = replace(found, a=a, b=b)
        elif _differs_in_axes_alone(found):
            found = replace(found, diagnosis=_OTHER_AXES)
        if found.status == "retyped":  # a conversion may choose any type
            return replace(found, status="unread")
        by_name = reasons.get(found.name) if found.status == "only-a" else None
        if reason := by_name or reasons.get(found.status):
            return replace(found, status="unverified", reason=reason)
        return found


def _differs_in_axes_alone(found: TensorDiff) -> bool:
    if not (found.a and found.b and found.diagnosis):
        return False
    right_values = found.diagnosis.cause in ("transposed", "reshaped")
    return right_values and squeezed(found.a.shape) == squeezed(found.b.shape)


def _with_shape(ref: TensorRef, shape: tuple[int, ...]) -> TensorRef:
    if shape == ref.shape or ref.values is None:
        return replace(ref, shape=shape)
    if isinstance(ref.values, Stored):  # which keeps its faster way to be read
        return replace(ref, shape=shape, values=replace(ref.values, shape=shape))
    return replace(ref, shape=shape, values=reshaped(ref.values, shape))
