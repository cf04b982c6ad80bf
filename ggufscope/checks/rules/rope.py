"""Rules on RoPE: its base, scaling, sections and frequency factors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ggufscope.architectures import keys as k
from ggufscope.architectures import positions as p
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Topic
from ggufscope.checks.loader.validation import MODELS, not_validated, validated
from ggufscope.checks.loader.wording import FROM_CHECKPOINT, quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.describe.rope.arguments import RopeKeys, yarn_gain
from ggufscope.describe.rope.explanation import read_factors
from ggufscope.describe.rope.rotation import (
    SECTIONED,
    SECTIONS_DEMAND,
    positive_finite,
    unevenness,
    unusable_factors,
    usable_dims,
    usable_sections,
)
from ggufscope.errors import SourceError
from ggufscope.formats.header import Tensor, plain
from ggufscope.model.edits import Edit
from ggufscope.model.hyperparameters import UnknownValueError
from ggufscope.text import dims_text, plural

_COMPARE = f"{FROM_CHECKPOINT} takes it from rope_scaling in the source's config.json."
_SEE_REPORT = "`ggufscope rope` shows what llama.cpp will do."


def _keys(subject: Subject) -> RopeKeys | None:
    """With the faults that other rules report already corrected."""
    if (validation := validated(subject)) is None:
        return None
    return RopeKeys(validation.hparams.by_first_entry(()))


def _each(subject: Subject, *tests: Callable[[RopeKeys], Iterator[Outcome]]) -> Iterator[Outcome]:
    """Runs the tests if the model rotates, and says what an invalid key kept from being checked."""
    if (keys := subject.shared(_keys)) is None:
        yield from not_validated(subject)
        return
    spec = keys.hparams.spec
    for test in tests:
        try:
            if spec is None:  # another runtime may give these keys another meaning
                yield from map(_softened, test(keys))
            elif keys.rotating_layers(spec.cache):
                yield from test(keys)
            else:
                yield NOT_APPLICABLE
        except UnknownValueError as reason:
            yield Skipped(str(reason))


def _softened(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Hit) and not outcome.severity:
        return replace(outcome, severity="warning")
    return outcome


def _hit(
    keys: RopeKeys, blamed: Key, fault: str, severity: Severity | None = None, hint: str = ""
) -> Hit:
    """A hit whose message starts with the key's name."""
    name = _name(keys, blamed)
    return Hit(f"{name} {fault}", hint, severity, keys=(name,))


def _name(keys: RopeKeys, key: Key) -> str:
    return keys.hparams[key].key


def _declares(keys: RopeKeys, key: Key) -> bool:
    return keys.hparams.spec is not None and key.name in keys.hparams.spec.keys_by_name


def _has(keys: RopeKeys, *tensors: str) -> bool:
    return any(name in keys.hparams.model.tensors_by_name for name in tensors)


@rule(
    "rope-base",
    "error",
    kinds=MODELS,
    hint=f"Set it to rope_theta of the source's config.json, as {FROM_CHECKPOINT} does.",
)
def rope_base(subject: Subject) -> Iterator[Outcome]:
    """The base of the RoPE frequencies is not a finite number above 1, which makes the model's
    output NaN or nonsense. Without the key llama.cpp uses 10000, which is a note, or a warning if
    the file sets up scaling."""
    yield from _each(subject, _bases)


def _bases(keys: RopeKeys) -> Iterator[Outcome]:
    spec, position = keys.hparams.spec, keys.position
    if position.fixed:
        yield NOT_APPLICABLE
        return
    slides = spec and keys.hparams.where(spec.cache.sliding)
    apart = slides and position.sliding_scaling is not p.Scaling.SAME
    bases = [position.base, position.sliding_base] if apart else [position.base]
    if spec and apart and not keys.hparams.where(position.rotates & ~spec.cache.sliding):
        # Only the sliding blocks rotate, so a base of their own is the only one in use.
        own = keys.key(position.sliding_base).origin == "stored"
        bases = bases[1:] if own else bases
    for key in bases:
        base = keys.key(key)
        if base.origin == "stored" and not base.value > 0:
            yield _hit(keys, key, f"is {base.value:g}, not a positive number")
        elif base.origin == "stored" and not positive_finite(base.value - 1):
            yield _hit(keys, key, f"is {base.value:g}; expected 100 or more, and finite")
    if spec and (base := keys.key(k.ROPE_FREQ_BASE)).origin == "defaulted":
        scaled = keys.factor().value not in (0, 1) or _has(keys, p.FACTORS)
        fault = f"is absent, so llama.cpp uses {base.value:g}"
        hint = "That is right only if the source model's rope_theta is the same."
        yield _hit(keys, k.ROPE_FREQ_BASE, fault, "warning" if scaled else "note", hint)


@rule("rope-scaling", "error", kinds=MODELS, hint=f"{_COMPARE} {_SEE_REPORT}")
def rope_scaling(subject: Subject) -> Iterator[Outcome]:
    """`rope.scaling.type` is one that llama.cpp aborts on, the scaling factor is below 1, the
    attention factor is not positive, or either is not finite. A set of keys that do not go together
    is a warning that names the default which applies: YaRN without its factor or original context,
    for one. A YaRN key that llama.cpp does not read for this architecture is a note."""
    keys = subject.shared(_keys)
    kind = keys.hparams[k.ROPE_SCALING_TYPE] if keys else None
    # llama.cpp looks the type up for every architecture, even one without RoPE.
    if kind and isinstance(kind.value, str) and kind.value not in p.SCALING_TYPES:
        known = keys and keys.hparams.spec
        yield Hit(
            f"{kind.key} is {quoted(kind.value)}, not one of {', '.join(p.SCALING_TYPES)}",
            "Convert again. Llama 3's scaling needs no type: it is stored as rope_freqs.weight.",
            None if known else "warning",
            keys=(kind.key,),
        )
    else:
        yield from _each(subject, _factor, _attn_factor, _original_context, _yarn_keys)


def _factor(keys: RopeKeys) -> Iterator[Hit]:
    kind, factor, older = keys.scaling_type(), keys.factor(), keys.key(k.ROPE_SCALE_LINEAR)
    used = (
        k.ROPE_SCALING_FACTOR
        if keys.key(k.ROPE_SCALING_FACTOR).origin == "stored"
        else k.ROPE_SCALE_LINEAR
    )
    setting = f"{_name(keys, used)} = {factor.value:g}"
    if factor.value in (0, 1):
        if kind.value == "yarn":
            found = f"{factor.value:g}" if factor.origin == "stored" else "absent"
            name = _name(keys, k.ROPE_SCALING_FACTOR)
            fault = f"is yarn, but {name} is {found}, so nothing is scaled"
            yield _hit(keys, k.ROPE_SCALING_TYPE, fault, "warning")
    elif kind.value == "none":
        yield _hit(keys, k.ROPE_SCALING_TYPE, f"is none, so llama.cpp ignores {setting}", "warning")
    elif not positive_finite(factor.value):
        yield _hit(keys, used, f"is {factor.value:g}, not a positive finite number")
    elif factor.value < 1:
        fault = f"is {factor.value:g}, which shortens the context: it may be inverted"
        yield _hit(keys, used, fault)
    elif (
        kind.origin == "defaulted"
        and keys.key(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH).origin == "stored"
    ):
        absent = _name(keys, k.ROPE_SCALING_TYPE)
        fault = f"and an original context suggest YaRN, but {absent} is absent, so llama.cpp "
        hit = _hit(keys, used, fault + "scales linearly", "warning")
        yield replace(hit, keys=(*hit.keys, absent))
    if older.origin == "stored" and used is k.ROPE_SCALING_FACTOR and older.value != factor.value:
        fault = f"is {older.value:g}, but llama.cpp uses {setting}"
        yield _hit(keys, k.ROPE_SCALE_LINEAR, fault, "warning")


def _attn_factor(keys: RopeKeys) -> Iterator[Hit]:
    if not positive_finite(value := keys.key(k.ROPE_SCALING_ATTN_FACTOR).value):
        yield _hit(keys, k.ROPE_SCALING_ATTN_FACTOR, f"is {value:g}, not a positive finite number")
    if not math.isfinite(multiplier := keys.log_multiplier()):
        yield _hit(
            keys, k.ROPE_SCALING_YARN_LOG_MULTIPLIER, f"is {multiplier:g}, not a finite number"
        )


def _original_context(keys: RopeKeys) -> Iterator[Hit]:
    kind, original = keys.scaling_type().value, keys.key(k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH)
    trained = keys.hparams.value(k.CONTEXT_LENGTH)
    context = f"{_name(keys, k.CONTEXT_LENGTH)} = {trained:,}"
    longrope = _has(keys, p.LONG_FACTORS) and keys.hparams.value(keys.paired_factors)
    if kind != "yarn" and not longrope:
        return
    if original.origin != "stored" or (kind == "yarn" and not original.value):
        found = "0" if original.origin == "stored" else "absent"
        effect = "YaRN's ramp is placed by" if kind == "yarn" else "the long factors start beyond"
        # MiniCPM has LongRoPE's tensors and no longer context, which the magnitude would show.
        extended = kind == "yarn" or keys.key(k.ROPE_SCALING_ATTN_FACTOR).value != 1
        fault = f"is {found}, so {effect} {context}"
        yield _hit(
            keys, k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH, fault, "warning" if extended else "note"
        )
    elif original.value > trained:
        fault = f"is {original.value:,}, more than {context}"
        yield _hit(keys, k.ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH, fault, "note")


def _yarn_keys(keys: RopeKeys) -> Iterator[Hit]:
    ext_factor = keys.ext_factor().value
    fast, slow = (
        keys.key(keys.position.key(key)).value for key in (p.YARN_BETA_FAST, p.YARN_BETA_SLOW)
    )
    if ext_factor and not 0 < slow < fast < math.inf:
        names = _name(keys, p.YARN_BETA_FAST), _name(keys, p.YARN_BETA_SLOW)
        message = f"{names[0]} is {fast:g} and {names[1]} {slow:g}; both must be positive, "
        yield Hit(message + "and the first larger", severity="warning", keys=names)
    in_use = {p.YARN_EXT_FACTOR: ext_factor, p.YARN_BETA_FAST: fast, p.YARN_BETA_SLOW: slow}
    in_use[p.YARN_ATTN_FACTOR] = yarn_gain(keys.freq_scale().value) if ext_factor else 1.0
    for key, used in in_use.items():
        field = keys.hparams.model.fields.get(_name(keys, key))
        if field is None or not isinstance(field.value, float):
            continue
        ignored = keys.hparams[keys.position.key(key)].origin == "defaulted"
        instead = f"llama.cpp ignores it for this architecture and uses {used:g}"
        if key is p.YARN_EXT_FACTOR and field.value > 1:
            fault = f"is {field.value:g}, but it is a share from 0 to 1, not the scaling factor"
            yield _hit(keys, key, fault + f"; {instead}" * ignored, "warning")
        elif ignored and keys.hparams.spec and _differs(field.value, used):
            yield _hit(keys, key, f"is {field.value:g}, but {instead}", "note")


def _differs(stored: float, used: float) -> bool:
    """A negative value stands for unset, and configs round the others."""
    return stored >= 0 and math.isfinite(used) and not math.isclose(stored, used, rel_tol=1e-3)


@rule(
    "rope-sections",
    "error",
    kinds=MODELS,
    hint="Set it to mrope_section of config.json, with a 0 added.",
)
def rope_sections(subject: Subject) -> Iterator[Outcome]:
    """`rope.dimension_sections`, which shares an M-RoPE model's pairs among the position axes,
    does not have 4 entries, or has values that ggml aborts on. Sections that do not total half
    of the rotary dims are a warning: ggml repeats or cuts them, which misplaces images."""
    yield from _each(subject, _sections)


def _sections(keys: RopeKeys) -> Iterator[Outcome]:
    position, model = keys.position, keys.hparams.model
    if position.scheme not in SECTIONED and not position.with_sections:
        yield NOT_APPLICABLE
        return
    found = keys.hparams[keys.sections_key]
    if found.fault == "length":
        field = model.fields[found.key]
        if (items := field.items) is not None and len(items) == 3:
            hint = "For llama.cpp, add a fourth entry of 0, or use a file converted for it."
            message = f"{found.problem}: the file looks made for Ollama, not llama.cpp"
            edit = Edit.set(found.key, keys.sections_key.type, [*map(int, plain(items)), 0])
            yield Hit(message, hint, keys=(found.key,), edits=(edit,))
        else:
            yield Hit(found.problem, keys=(found.key,))
    elif found.fault and not _declares(keys, keys.sections_key):  # or the rules on keys say so
        yield Hit(found.problem, keys=(found.key,))
    elif (sections := keys.sections().value) is not None:
        uneven = unevenness(sections, keys.n_dims().value)
        if not usable_sections(sections):
            yield _hit(keys, keys.sections_key, f"is {list(sections)}: {SECTIONS_DEMAND}")
        elif uneven and not _dims_reported(keys):
            aborts = sum(sections) > keys.hparams.value(k.KEY_LENGTH)
            fault = f"is {list(sections)}, which {uneven}"
            yield _hit(keys, keys.sections_key, fault, None if aborts else "warning")


def _dims_reported(keys: RopeKeys) -> bool:
    """Whether another rule blames the rotary dims, so that nothing can be measured by them."""
    hparams, dims = keys.hparams, keys.n_dims().value
    if not usable_dims(dims, hparams.value(k.KEY_LENGTH)):
        return True
    relations = hparams.spec.constraints if hparams.spec else ()
    return any(c.topic is Topic.ROTARY and hparams.evaluate(c.met) is False for c in relations)


@rule(
    "rope-factors", "error", kinds=MODELS, hint="Convert the model again with a current converter."
)
def rope_factors(subject: Subject) -> Iterator[Outcome]:
    """A tensor of RoPE frequency factors has a value that is not positive, or is not one value for
    each pair; or LongRoPE lacks its long or its short factors, so that llama.cpp rotates by other
    angles than the model was trained with."""
    model = subject.model
    present = list(filter(None, map(model.tensors_by_name.get, p.FACTOR_TENSORS)))
    outcomes = list(_each(subject, _factor_pair, _factor_lengths))
    yield from outcomes
    if subject.shared(_keys) is None:
        return
    if not present and not outcomes:
        yield NOT_APPLICABLE
    for tensor in sorted(present, key=lambda t: (t.shard, t.data_offset)):
        # These are a few hundred bytes, so they are read from a remote file too.
        reason = subject.settings.why_no_data(model.source)
        if reason and subject.settings.data is False:
            yield Skipped(reason)
            continue
        try:
            yield from _factor_values(tensor, read_factors(model, tensor))
        except UnknownValueError as unread:
            yield Skipped(str(unread), unverified=True)
        except SourceError as error:
            if not reason:  # all data was asked for, so the check cannot go on
                raise
            yield Skipped(error.cause, unverified=True)


def _factor_values(tensor: Tensor, values: tuple[float, ...]) -> Iterator[Hit]:
    # NaN and infinity are left to the rule that looks for them in every tensor.
    if bad := [pair for pair in unusable_factors(values) if math.isfinite(values[pair])]:
        yield Hit(
            f"{tensor.name} has {plural(len(bad), 'value')} of 0 or less, first "
            f"{values[bad[0]]:g} for pair {bad[0]}; frequencies are divided by them",
            tensors=(tensor.name,),
            about="values",
        )


def _factor_pair(keys: RopeKeys) -> Iterator[Hit]:
    if keys.hparams.model.partial:
        raise UnknownValueError("some shards were not read")
    pair = (p.LONG_FACTORS, p.SHORT_FACTORS)
    absent = tuple(name for name in pair if not _has(keys, name))
    if len(absent) == 1:
        [present] = set(pair) - set(absent)
        message = f"{present} is present without {absent[0]}; LongRoPE needs both"
        yield Hit(message, tensors=absent)
    elif absent and keys.hparams[k.ROPE_SCALING_TYPE].value == "longrope":
        message = (
            f"{_name(keys, k.ROPE_SCALING_TYPE)} is longrope, but {' and '.join(pair)} are absent"
        )
        yield Hit(message, tensors=absent)


def _factor_lengths(keys: RopeKeys) -> Iterator[Hit]:
    if keys.hparams.spec:  # the rules on shapes and types cover its tensors
        return
    for name in p.FACTOR_TENSORS:
        if tensor := keys.hparams.model.tensors_by_name.get(name):
            dims = keys.hparams.value(k.ROPE_DIMENSION_COUNT)
            if tensor.dims[:1] != (dims // 2,) or tensor.elements != dims // 2:
                expected = f"[{dims // 2}] (half of the {dims:,} rotary dims)"
                yield Hit(f"{name} is {dims_text(tensor.dims)}, not {expected}", tensors=(name,))
            elif tensor.type != "F32":
                yield Hit(f"{name} is {tensor.type}, and ggml takes only F32", tensors=(name,))
