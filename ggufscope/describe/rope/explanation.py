"""How a model encodes position: what llama.cpp will do, block by block and pair by pair."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ggufscope.architectures import keys as k
from ggufscope.architectures import positions as p
from ggufscope.architectures.caches import ABSORBED, Caching
from ggufscope.architectures.keys import Key
from ggufscope.architectures.positions import Position, Positioning
from ggufscope.describe.rope.arguments import Argument, Arguments, RopeKeys, default
from ggufscope.describe.rope.rotation import (
    MAX_ROTARY_DIMS,
    SECTIONED,
    BadParameter,
    Floats,
    Rotation,
)
from ggufscope.errors import SourceError, UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters, UnknownValueError
from ggufscope.model.model import Model
from ggufscope.model.problems import Problem
from ggufscope.text import shorten

PositionKind = Literal["rope", "learned", "buckets", "relative", "alibi", "none", "unknown"]
Overrides = Mapping[str, Any]
"""Values that replace the file's, by the field names of Rotation."""

MAX_ROTATED_VALUES = 2**20
"""Positions times channels. All are printed, which takes seconds at this size."""

_GGML_ORDER = (
    *("freq_factors", "n_dims", "sections", "mode", "n_ctx_orig", "freq_base", "freq_scale"),
    *("ext_factor", "attn_factor", "beta_fast", "beta_slow"),
)


@dataclass(frozen=True, slots=True)
class RotatingBlocks:
    """Blocks that rotate alike."""

    layers: tuple[int, ...] | None
    """None if it is not known which."""
    arguments: Arguments
    factor_tensor: str | None
    head_size: int | None
    rotation: Rotation | None
    """None if `obstacles` keep it from being worked out. An unknown mode has a stand-in here."""
    obstacles: tuple[str, ...]

    @property
    def function(self) -> str | None:
        """The ggml function that takes these arguments."""
        mode = self.arguments["mode"].value
        return mode and ("ggml_rope_multi" if mode in SECTIONED else "ggml_rope_ext")


@dataclass(frozen=True, slots=True)
class Rope:
    source: str | None = None
    title: str | None = None
    architecture: str | None = None
    kind: PositionKind = "rope"
    headline: str = ""
    """What takes the place of RoPE, or what cannot be known, as a sentence with no full stop."""
    detail: str = ""
    context: int | None = None
    full: RotatingBlocks | None = None
    sliding: RotatingBlocks | None = None
    """Only if the blocks that slide have arguments of their own."""
    unrotated: tuple[int, ...] = ()
    rotates_last: bool = False
    """Whether the rotated channels end each head, where they usually start it."""
    softmax_factor: float = 1.0
    ignored: tuple[str, ...] = ()
    """Keys and tensors that look as if they set up RoPE, and have no effect on it."""
    problems: tuple[Problem, ...] = ()

    @property
    def explanation(self) -> str:
        return f"{self.headline}. {self.detail}".rstrip() if self.headline else ""

    @property
    def obstacles(self) -> list[str]:
        groups = (group for group in (self.full, self.sliding) if group)
        return list(dict.fromkeys(text for group in groups for text in group.obstacles))


@dataclass(frozen=True, slots=True)
class RopeResult:
    """How a model encodes position. What does not apply, or is not known, is None."""

    encoding: str
    """`rope`, `learned`, `buckets`, `relative`, `alibi`, `none` or `unknown`."""
    explanation: str | None
    context: int | None
    layers: tuple[int, ...] | None
    """The blocks that rotate with these arguments."""
    head_size: int | None
    rotates_last: bool
    """Whether the rotated channels end each head, where they usually start it."""
    obstacles: tuple[str, ...]
    """Why an argument is not known, or cannot be used."""
    mode: str | None = None
    n_dims: int | None = None
    n_ctx_orig: int | None = None
    freq_base: float | None = None
    freq_scale: float | None = None
    ext_factor: float | None = None
    attn_factor: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    sections: tuple[int, ...] | None = None
    freq_factors: tuple[float, ...] | None = field(default=None, repr=False)
    sliding: "RopeResult | None" = None
    """The sliding-window blocks, if they have arguments of their own."""

    @property
    def arguments(self) -> dict[str, Any] | None:
        """The keywords for `rotate`. None if nothing rotates, or if there are `obstacles`."""
        if self.encoding != "rope" or self.obstacles:
            return None
        return {name: getattr(self, name) for name in _GGML_ORDER}


def rope_result(report: Rope) -> RopeResult:
    """The library's form of the report."""

    def of(group: RotatingBlocks | None, sliding: RopeResult | None) -> RopeResult:
        given = group.arguments if group else {}
        return RopeResult(
            report.kind,
            report.explanation or None,
            report.context,
            group.layers if group else None,
            group.head_size if group else None,
            report.rotates_last,
            group.obstacles if group else (),
            sliding=sliding,
            **{name: given[name].value for name in _GGML_ORDER if name in given},
        )

    return of(report.full, of(report.sliding, None) if report.sliding else None)


def flag_name(name: str) -> str:
    return "--rotate" if name == "vector" else f"--{name.replace('_', '-')}"


def explain_flags(context: int | None, overrides: Overrides, channels: int | None) -> Rope:
    """With no file. `channels` is the length of the vector, if there is one."""
    plain = Rotation(n_dims=channels or 0)
    arguments = {name: default(getattr(plain, name), "no file") for name in _GGML_ORDER}
    arguments["n_dims"] = default(plain.n_dims, "the length of --rotate")
    group = _group(arguments, overrides, None, None, channels, from_file=False)
    return Rope(context=context, full=group)


def explain_model(model: Model, context: int | None, overrides: Overrides) -> Rope:
    hparams = Hyperparameters(model)
    report = Rope(
        source=model.source.name,
        title=model.source.title,
        architecture=model.architecture,
        kind="unknown",
        context=context or hparams.integer(k.CONTEXT_LENGTH),
        problems=model.problems,
    )
    try:
        spec = hparams.runnable()
    except UnknownValueError as reason:
        return replace(report, headline=f"How position is encoded cannot be told: {reason}")
    if spec is None:
        return _unknown(report, hparams, overrides)
    try:
        keys, cache = RopeKeys(hparams), spec.cache
        rotating = keys.rotating_layers(cache)
        if not rotating:
            kind, headline, detail = _without_rope(hparams, spec.position, cache)
            return replace(report, kind=kind, headline=headline, detail=detail)
        return _rotary(report, keys, cache, rotating, overrides)
    except UnknownValueError as reason:
        return replace(report, headline=f"llama.cpp will not run this file: {reason}")


def _rotary(
    report: Rope, keys: RopeKeys, cache: Caching, rotating: tuple[int, ...], overrides: Overrides
) -> Rope:
    hparams = keys.hparams
    full = keys.full(report.context)
    second = cache.sliding if keys.position.apart is None else keys.position.apart
    slides = tuple(layer for layer in rotating if hparams.value(second, layer))
    others = tuple(layer for layer in rotating if layer not in slides)
    sliding = keys.sliding(full) if slides else full
    if not others:
        full = sliding
    apart = any(full[name].value != sliding[name].value for name in full)
    tensor = full["freq_factors"].value
    if tensor and "freq_factors" not in overrides:
        factors = _factors(keys, full["freq_factors"])
        sliding = sliding | {"freq_factors": factors} if sliding["freq_factors"].value else sliding
        full = full | {"freq_factors": factors}
    absorbed = hparams.value(cache.latent & ABSORBED)  # key_length is then that of the cache
    head = hparams.integer(k.KEY_LENGTH_MLA if absorbed else k.KEY_LENGTH)
    report = replace(
        report,
        kind="rope",
        full=_group(full, overrides, others if apart else rotating, tensor, head),
        unrotated=tuple(sorted(set(hparams.where(~cache.predicts)) - set(rotating))),
        rotates_last=keys.position.rotates_last,
    )
    if apart:
        own_tensor = tensor if keys.position.sliding_factors else None
        head = None if absorbed else hparams.integer(k.KEY_LENGTH_SWA)
        report = replace(report, sliding=_group(sliding, overrides, slides, own_tensor, head))
    with suppress(UnknownValueError):  # the arguments already show the key at fault
        report = replace(report, softmax_factor=keys.softmax_factor())
    return replace(report, ignored=_ignored(keys))


def read_factors(model: Model, tensor: Tensor) -> tuple[float, ...]:
    """Raises UnknownValueError, with a clause that names the tensor."""
    unread = f"{tensor.name} was not read"
    if tensor.type != "F32":
        raise UnknownValueError(f"{unread}: it is {tensor.type}, and ggml takes only F32")
    if tensor.elements > MAX_ROTARY_DIMS // 2:
        raise UnknownValueError(
            f"{unread}: it has {tensor.elements:,} values, more than any head needs"
        )
    if not model.has_data(tensor):
        raise UnknownValueError(f"{unread}: the file ends before its data does")
    shard = model.shard_of(tensor)
    try:
        data = shard.source.read_at(tensor.data_offset, tensor.nbytes)
    except SourceError as error:
        raise UnknownValueError(f"{unread}: {error.message}") from None
    values = np.frombuffer(data, np.dtype(np.float32).newbyteorder(shard.header.byte_order))
    return tuple(float(str(value)) for value in values)


def _factors(keys: RopeKeys, named: Argument) -> Argument:
    model = keys.hparams.model
    try:
        values = read_factors(model, model.tensor(named.value))
    except UnknownValueError as reason:
        return Argument(None, "unknown", str(reason))
    return replace(named, value=values[: len(values) // keys.position.dims_divisor])


def _ignored(keys: RopeKeys) -> tuple[str, ...]:
    hparams, position = keys.hparams, keys.position
    switches = {hparams[v].key for v in position.rotates.variables() if isinstance(v, Key)}
    used = {p.FACTORS: keys.single_factors}
    used |= dict.fromkeys((p.LONG_FACTORS, p.SHORT_FACTORS), keys.paired_factors)
    return (
        *(name for name in keys.unread() if name not in switches),
        *(
            name
            for name, condition in used.items()
            if name in hparams.model.tensors_by_name and hparams.evaluate(condition) is False
        ),
    )


def _unknown(report: Rope, hparams: Hyperparameters, overrides: Overrides) -> Rope:
    keys = RopeKeys(hparams)
    unknown = f"Architecture {shorten(report.architecture or '')} is not known to ggufscope"
    if not keys.unread():
        headline = f"{unknown} and the file has no RoPE keys, so its encoding cannot be told"
        return replace(report, headline=headline)
    arguments = keys.full(report.context)
    arguments["mode"] = Argument(None, "unknown", "the pairing is not stored in a file")
    if (tensor := arguments["freq_factors"].value) and "freq_factors" not in overrides:
        arguments["freq_factors"] = _factors(keys, arguments["freq_factors"])
    detail = (
        "Its keys suggest RoPE, and are read here as llama.cpp reads them for most "
        "architectures. The pairing of channels, which blocks rotate, and any defaults of its "
        "own are in the runtime's code, and cannot be told from the file."
    )
    group = _group(arguments, overrides, None, tensor, hparams.integer(k.KEY_LENGTH))
    return replace(report, headline=unknown, detail=detail, full=group)


def _without_rope(
    hparams: Hyperparameters, position: Positioning, cache: Caching
) -> tuple[PositionKind, str, str]:
    if position.scheme is Position.BUCKETS:
        return (
            "buckets",
            "No RoPE: T5's relative position buckets",
            (
                "The distance between two tokens falls into "
                f"one of {hparams.value(k.RELATIVE_BUCKETS_COUNT):,} buckets, "
                "and each head adds a learned bias for "
                "that bucket (attn_rel_b) to its attention scores."
            ),
        )
    if position.scheme is Position.RELATIVE:
        return (
            "relative",
            "No RoPE: a learned bias by distance",
            (
                "Each head weighs the row of attn_rel_bias for the distance between two tokens "
                "by a vector of its query token, and adds the result to its attention scores."
            ),
        )
    if (bias := hparams.value(position.alibi)) > 0:
        return (
            "alibi",
            "No RoPE: ALiBi",
            (
                "Each head lowers its attention scores in proportion to the distance "
                f"between two tokens, with slopes from a maximum bias of {bias:g}."
            ),
        )
    if position.scheme is Position.LEARNED or hparams.value(position.learned):
        return (
            "learned",
            "No RoPE: learned positions",
            (
                "A row of position_embd is added to each token's "
                "embedding, so the model cannot go beyond "
                f"{hparams.value(k.CONTEXT_LENGTH):,} tokens."
            ),
        )
    if hparams.where(cache.recurrent):
        return "none", "No position encoding: the recurrent blocks take the tokens in order", ""
    if position.scheme in p.ROTARY and not hparams.where(k.HEAD_COUNT_KV > 0):
        raise UnknownValueError(
            f"{hparams[k.HEAD_COUNT_KV].key} gives no block any key/value heads"
        )
    return "none", "No position encoding: llama.cpp applies none to this file", ""


def _group(
    arguments: Arguments,
    overrides: Overrides,
    layers: tuple[int, ...] | None,
    tensor: str | None,
    head_size: int | None,
    *,
    from_file: bool = True,
) -> RotatingBlocks:
    """Applies the flags, and raises UsageError if one of them cannot be used."""
    if overrides.get("mode", SECTIONED[0]) not in SECTIONED:
        arguments = arguments | {"sections": default(None, "one position axis")}
    elif "mode" in overrides and arguments["sections"].value is None:
        overrides = {"sections": None, **overrides}  # so that the refusal asks for the flag
    arguments = arguments | {n: Argument(v, "flag", flag_name(n)) for n, v in overrides.items()}
    tensor = None if "freq_factors" in overrides else tensor
    lacking = {n: a for n, a in arguments.items() if a.origin in ("invalid", "unknown")}
    obstacles = [argument.source for name, argument in lacking.items() if name != "mode"]
    values = {name: argument.value for name, argument in arguments.items()}
    if any(values[name] is None for name in lacking if name != "mode"):
        return RotatingBlocks(layers, arguments, tensor, head_size, None, tuple(obstacles))
    values["mode"] = values["mode"] or ("mrope" if values["sections"] else "neox")
    rotation = Rotation(**values)
    faults = list(rotation.faults())
    uneven = None if faults else rotation.uneven_sections()
    for fault in filter(None, (*faults, uneven)):
        labelled = _labelled(arguments, fault, from_file)
        if fault.name in overrides or not from_file:
            raise UsageError(labelled, remedy="See `ggufscope rope --help`.")
        obstacles.append(labelled)
    return RotatingBlocks(
        layers, arguments, tensor, head_size, None if faults else rotation, tuple(obstacles)
    )


def _labelled(arguments: Arguments, fault: BadParameter, from_file: bool) -> str:
    """The fault, under the name of the flag or key that is behind it."""
    argument = arguments.get(fault.name)
    derived = from_file or fault.name == "n_dims"  # which the vector's length gives otherwise
    if argument is None or argument.origin == "flag" or not derived:
        return f"{flag_name(fault.name)} {fault.clause}"
    return f"{fault.name} ({argument.source}) {fault.clause}"


def sliding_only(report: Rope) -> Rope:
    """With the sliding blocks in the place of the full-attention ones."""
    return replace(report, full=report.sliding or report.full, sliding=None)


def rotate_vector(
    report: Rope, vector: Sequence[float], positions: Sequence[Sequence[int]]
) -> Floats:
    """As the full-attention blocks would."""

    def refuse(message: str, remedy: str) -> UsageError:
        return UsageError(message, source=report.source, remedy=remedy)

    group = report.full
    if group is None:
        raise refuse(
            f"--rotate needs RoPE. {report.headline}",
            "Leave out the file to rotate by flags alone.",
        )
    if group.rotation is None:
        raise refuse(group.obstacles[0], "A flag can override it: see `ggufscope rope --help`.")
    if group.arguments["mode"].value is None:
        raise refuse("the pairing of channels is not known", "Give it with --mode.")
    if len(vector) * len(positions) > MAX_ROTATED_VALUES:
        message = f"--rotate and --positions ask for more than {MAX_ROTATED_VALUES:,} values"
        raise refuse(message, "Use ggufscope.rotate from Python.")
    if fault := group.rotation.refusal(len(vector), positions):
        labelled = _labelled(group.arguments, fault, report.source is not None)
        raise refuse(labelled, "See `ggufscope rope --help`.")
    dims = group.arguments["n_dims"]
    if report.rotates_last and dims.origin != "flag" and len(vector) != dims.value:
        message = f"--rotate has {len(vector):,} values, but this model rotates the end of a head"
        raise refuse(message, f"Give only the last {dims.value:,} channels, as ggml gets them.")
    return group.rotation.apply(np.array(vector, np.float64), positions)
