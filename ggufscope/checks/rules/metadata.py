"""Rules on the architecture's name and on keys: that they are there, and have the right types."""

import re
from collections.abc import Iterator

from gguf import GGUFValueType, Keys

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.builds import LLAMA_CPP_BUILD, OLDER_BUILD
from ggufscope.architectures.formula import CURRENT
from ggufscope.architectures.index import MODULES
from ggufscope.architectures.keys import Form
from ggufscope.architectures.other_runtimes import OTHER_ARCHITECTURES, OtherArchitecture
from ggufscope.architectures.projectors import NEW_PROJECTOR_TYPES
from ggufscope.architectures.spec import Spec
from ggufscope.architectures.tokenizers import NEW_PRE_TOKENIZERS
from ggufscope.checks.loader import key_types
from ggufscope.checks.loader.corrections import retyped, without_pruned_entries
from ggufscope.checks.loader.key_types import projector_types
from ggufscope.checks.loader.root_cause import broken
from ggufscope.checks.loader.validation import (
    MODELS,
    Validation,
    for_other_runtime,
    not_validated,
    other_prefix,
    uniform_keys,
    validated,
    without_spec,
)
from ggufscope.checks.loader.wording import (
    FROM_CHECKPOINT,
    full_names,
    keys_in,
    quoted,
    set_flag,
    unknown_name_hint,
    value_text,
)
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Subject, rule
from ggufscope.describe.quant_mix import labels_in_name, stored_label
from ggufscope.formats.ggml_types import BASE_TYPES, NEW_TYPES, tensor_type
from ggufscope.formats.header import Field
from ggufscope.model.edits import Edit
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import Layout, lay_out
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import MOST_LISTED, folded
from ggufscope.model.tokenizer import tokenizer_kind
from ggufscope.text import listing, plural

_KEYS_BY_KIND = {
    Kind.MODEL: key_types.model_keys,
    Kind.VOCABULARY: key_types.model_keys,
    Kind.ADAPTER: key_types.adapter_keys,
    Kind.IMATRIX: key_types.imatrix_keys,
    Kind.PROJECTOR: key_types.projector_keys,
}
_ARCHITECTURE = (Keys.General.ARCHITECTURE,)
_WITH_KEYS = MODELS | _KEYS_BY_KIND.keys()
# The other labels come only from llama-quantize, which writes no vocabulary-only file.
_CONVERTER_LABELS = ("F32", "F16", "BF16", "Q8_0", "TQ1_0", "TQ2_0")
_ORIGIN = re.compile(
    r"general\.(source|base_model\.[0-9]+)\.(url|repo_url|huggingface\.repository)"
)
_SEVERITIES: dict[bool, Severity] = {True: "error", False: "warning"}


@rule(
    "architecture",
    "error",
    kinds=set(Kind) - {Kind.IMATRIX, Kind.CONTROL_VECTOR},
    hint="Set general.architecture to the name that the keys use.",
)
def architecture(subject: Subject) -> Iterator[Outcome]:
    """`general.architecture` is not the prefix of the hyperparameters, or is one that llama.cpp
    names and cannot run. With one that no known llama.cpp has, the model is not verified. A file
    for another runtime, such as a diffusion or speech model, gets a note: its keys and tensors
    are not checked."""
    model, name = subject.model, subject.model.architecture
    if model.kind is Kind.HEADLESS:
        yield from not_validated(subject)
    elif for_other_runtime(model):
        described = f"a {quoted(name)} model without llama.cpp's keys and tensors" if name else ""
        unlisted = OtherArchitecture(described or "without an architecture")
        other = OTHER_ARCHITECTURES.get(name or "", unlisted)
        message = f"the file is {other.description}, so it is not for llama.cpp"
        yield Hit(message, other.remedy, "note", keys=_ARCHITECTURE)
    elif name is None:
        yield NOT_APPLICABLE
    elif model.kind is Kind.MODEL and (prefix := other_prefix(model)):
        message = f"general.architecture is {quoted(name)}, but the keys start with {prefix}."
        hint = f"Set it to the name that the keys use: {set_flag(_ARCHITECTURE[0], prefix)}."
        # If llama.cpp has both architectures, it may be the keys that are wrong.
        edits = (Edit.set(_ARCHITECTURE[0], GGUFValueType.STRING, prefix),) * (not spec_for(name))
        yield Hit(message, hint, keys=_ARCHITECTURE, about="prefix", edits=edits)
    elif (spec := spec_for(name)) is None and name not in OTHER_ARCHITECTURES:
        message = f"llama.cpp {LLAMA_CPP_BUILD} has no architecture {quoted(name)}"
        hint = unknown_name_hint(name, MODULES, "architecture")
        yield Hit(message, hint, "warning", keys=_ARCHITECTURE, unknown=True)
    elif spec and spec.refusal and model.kind is Kind.MODEL:
        message = f"llama.cpp cannot run {name}: {spec.refusal}"
        yield Hit(message, "Use the runtime that the file was made for.", keys=_ARCHITECTURE)


def _typed_keys(subject: Subject) -> list[key_types.KeyType]:
    listed = _KEYS_BY_KIND.get(subject.model.kind)
    return list(listed(subject.model)) if listed and not for_other_runtime(subject.model) else []


def _hyperparameters_unchecked(
    subject: Subject, validation: Validation | None
) -> Iterator[Outcome]:
    if validation is None and subject.model.kind in MODELS:
        yield from not_validated(subject)
    elif validation and validation.spec is None:
        yield without_spec(subject, "only the keys of every model were checked")


@rule(
    "missing-key",
    "error",
    kinds=_WITH_KEYS,
    hint=f"Take it from the source with {FROM_CHECKPOINT}, or convert the model again.",
)
def missing_key(subject: Subject) -> Iterator[Outcome]:
    """A key that llama.cpp needs is absent. Models, vocabularies, adapters, projectors and
    importance matrices each have their own required keys."""
    validation, fields = validated(subject), subject.model.fields
    yield from _hyperparameters_unchecked(subject, validation)
    if validation and not validation.known:
        return
    absent = {t.key: True for t in _typed_keys(subject) if t.required and t.key not in fields}
    for key, found in validation.invalid if validation else ():
        if found.fault == "missing":
            absent[found.key] = key.enforced
    for fatal, severity in _SEVERITIES.items():
        if names := [name for name, enforced in absent.items() if enforced == fatal]:
            message = f"{plural(len(names), 'key')} missing: {listing(names, MOST_LISTED)}"
            yield Hit(message, severity=severity, keys=tuple(names))


@rule(
    "key-type",
    "error",
    kinds=_WITH_KEYS,
    hint="Store it in exactly that type, as with `ggufscope fix --set KEY:u32=VALUE`.",
)
def key_type(subject: Subject) -> Iterator[Outcome]:
    """A key has another type than llama.cpp reads it as, such as i32 for u32. That is fatal even
    for an optional key. It is a warning where llama.cpp ignores the key, or misreads an array
    without stopping."""
    validation, model = validated(subject), subject.model
    yield from _hyperparameters_unchecked(subject, validation)
    problems, edits = {}, {}
    for typed in _typed_keys(subject):
        if (field := model.fields.get(typed.key)) and not typed.accepts(field):
            problems[typed.key] = typed.problem(field), typed.fatal(field)
            edits[typed.key] = retyped(field, typed.type) * (typed.array == _is_array(field))
    for key, found in validation.invalid if validation else ():
        if validation and found.fault == "type":
            problems[found.key] = found.problem, key.enforced and validation.known
            field = model.fields[found.key]
            takes_it = key.form is not (Form.SCALAR if _is_array(field) else Form.LIST)
            edits[found.key] = retyped(field, key.type) * (takes_it and validation.known)
    for fatal, severity in _SEVERITIES.items():
        if same := {key: text for key, (text, is_fatal) in problems.items() if is_fatal == fatal}:
            answers = tuple(edit for key in same for edit in edits[key])
            yield Hit("; ".join(same.values()), "", severity, keys=tuple(same), edits=answers)


def _is_array(field: Field) -> bool:
    return field.items is not None


@rule(
    "per-layer-array",
    "error",
    kinds=MODELS,
    hint="Store one entry for each block, with `ggufscope fix --set KEY=[…]`. If blocks were "
    "pruned, drop their entries.",
)
def per_layer_array(subject: Subject) -> Iterator[Outcome]:
    """An array of head counts or feed-forward lengths does not have `block_count` entries, or
    varies in an architecture that sizes every block by the first entry."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    problems = {
        found.key: found.problem
        for key, found in validation.invalid
        if key.form is Form.PER_LAYER and found.fault in ("length", "range")
    }
    if problems:
        severity = _SEVERITIES[validation.known]
        arrays = [key for key, found in validation.invalid if found.key in problems]
        edits = without_pruned_entries(validation, arrays)
        hint = "Drop the entries of the blocks that were pruned." if edits else ""
        yield Hit("; ".join(problems.values()), hint, severity, keys=tuple(problems), edits=edits)
    yield from _varying_arrays(validation)


def _varying_arrays(validation: Validation) -> Iterator[Hit]:
    hparams, spec = validation.hparams, validation.spec
    if spec is None:
        return
    reported = keys_in(*(constraint.holds for constraint in validation.unmet))
    cache, each = spec.cache, hparams.by_first_entry(())
    cached = [
        layer
        for layer in hparams.layers or ()
        if cache.cached and cache.used and each.evaluate(cache.attends & ~cache.predicts, layer)
    ]
    for key in uniform_keys(spec):
        found = hparams[key]
        if found.origin == "stored" and len(set(found.items)) > 1 and key not in reported:
            # The cache is sized block by block, and then does not fit the tensors.
            sizes_cache = hparams[keys.HEAD_COUNT_KV].items is found.items
            fatal = sizes_cache and any(found.at(layer) != found.value for layer in cached)
            fits = not (validation.layout.faults or hparams.model.partial)
            yield Hit(
                f"{found.key} is {value_text(hparams, key)}, but llama.cpp sizes every {spec.name} "
                "block by the first entry",
                f"This architecture takes one value: {set_flag(found.key, found.value)}.",
                _SEVERITIES[fatal],
                keys=(found.key,),
                about="varies",
                edits=(Edit.set(found.key, key.type, found.items[0]),) * fits,
            )


@rule(
    "vocabulary-only",
    "error",
    kinds={Kind.VOCABULARY},
    hint="If this should be a whole model, convert it again.",
)
def vocabulary_only(subject: Subject) -> Iterator[Outcome]:
    """The file has a tokenizer and no tensors. That is an error if its name or `general.file_type`
    promises weights. Otherwise it is taken for the output of `--vocab-only`, which is a note, and
    only the tokenizer is checked."""
    model, promises = subject.model, []
    found = f"the file has {plural(len(model.strings(Keys.Tokenizer.LIST) or ()), 'token')}"
    filename = model.source.filename
    if "vocab" not in filename.lower() and (named := labels_in_name(filename)):
        promises.append(f"its name says {named[-1]}")
    if (label := stored_label(model)) in BASE_TYPES and label not in _CONVERTER_LABELS:
        promises.append(f"{Keys.General.FILE_TYPE} says {label}")
    if promises:
        hint = 'Convert and quantize again. If it is meant as a vocabulary, name it "…-vocab.gguf".'
        yield Hit(f"{found} and no tensors, but {' and '.join(promises)}", hint, about="promised")
    else:
        message = f"{found} and no tensors: llama.cpp can tokenize with it, and cannot run it"
        yield Hit(message, severity="note")


@rule(
    "no-source",
    "note",
    kinds={Kind.MODEL},
    hint="Record it with `ggufscope fix --set general.source.repo_url=URL`, or with "
    "`--from hf://owner/repo`.",
)
def no_source(subject: Subject) -> Iterator[Outcome]:
    """A quantized model names neither its source nor a base model. Those who download it cannot
    tell what it was made from, and `diff --upstream` has nothing to compare it with."""
    model = subject.model
    is_quantized = any(tensor_type(tensor.type_id).block_size > 1 for tensor in model.tensors)
    if not is_quantized or Keys.General.QUANTIZATION_VERSION not in model.fields:
        yield NOT_APPLICABLE
    elif not any(_ORIGIN.fullmatch(key) and model.string(key) for key in model.fields):
        key = Keys.General.SOURCE_REPO_URL
        yield Hit(f"the file names no source or base model, as {key} would", keys=(key,))


@rule("needs-newer-build", "note", hint="Say on the model card that it needs a recent llama.cpp.")
def needs_newer_build(subject: Subject) -> Iterator[Outcome]:
    """A current llama.cpp accepts something that build b9222 refuses: the architecture, a
    tokenizer, a storage type, a projector type, a key or a tensor."""
    spec = spec_for(subject.model.architecture)
    yield from _new_names(subject.model)
    if spec and spec.new:
        yield _newer(f"has no architecture {spec.name}", keys=(Keys.General.ARCHITECTURE,))
    elif (validation := validated(subject)) is None:
        yield from not_validated(subject) if subject.model.kind in MODELS else [NOT_APPLICABLE]
    elif spec and _tells_builds_apart(spec):
        yield from _older_build_faults(validation, spec)


def _newer(clause: str, keys: tuple[str, ...] = (), tensors: tuple[str, ...] = ()) -> Hit:
    message = f"the model needs a newer llama.cpp than {OLDER_BUILD}, which {clause}"
    return Hit(message, keys=keys, tensors=tensors)


def _new_names(model: Model) -> Iterator[Hit]:
    for storage in NEW_TYPES:
        if names := tuple(t.name for t in model.tensors if t.type == storage.name):
            yield _newer(f"has no storage type {storage.name}", tensors=names)
    for key, projector in projector_types(model).items():
        if projector in NEW_PROJECTOR_TYPES:
            yield _newer(f"has no projector type {projector}", keys=(key,))
    if model.kind.has_tokenizer and (kind := tokenizer_kind(model)):
        name, pre = Keys.Tokenizer.MODEL, Keys.Tokenizer.PRE
        if kind.new:
            yield _newer(f"has no tokenizer {model.string(name)}", keys=(name,))
        elif kind.merges and model.string(pre) in NEW_PRE_TOKENIZERS:
            yield _newer(f"has no pre-tokenizer {model.string(pre)}", keys=(pre,))


def _tells_builds_apart(spec: Spec) -> bool:
    keys = spec.keys_by_name.values()
    formulas = (*spec.formulas(), *(f for key in keys for f in (key.read_when, key.required_when)))
    return any(key.older is not None for key in keys) or any(
        variable is CURRENT for formula in formulas for variable in formula.variables()
    )


def _older_build_faults(validation: Validation, spec: Spec) -> Iterator[Hit]:
    """The first thing that is right for the current build, and wrong for the older one."""
    hparams = validation.hparams
    older = hparams.assuming({CURRENT.name: False})
    for key in spec.keys_by_name.values():
        if older[key].fault and older.declared(key).enforced and not hparams[key].fault:
            yield _newer(f"refuses it because {older[key].problem}", keys=(older[key].key,))
            return
    binding = [constraint for constraint in spec.constraints if not constraint.advisory]
    unmet = broken(binding, hparams)
    for constraint in broken(binding, older):
        if constraint not in unmet:
            named = full_names(hparams, keys_in(constraint.holds))
            yield _newer(f"has a limit: {constraint.demand}", keys=named)
            return
    if names := tuple(sorted(_faults(lay_out(older), older) - _faults(validation.layout, hparams))):
        yield _newer(f"expects other tensors: {folded(names, 6)}", tensors=names)


def _faults(layout: Layout, hparams: Hyperparameters) -> set[str]:
    surplus = hparams.model.tensors_by_name.keys() - layout.accounted
    return surplus | {expected.name for expected in layout.faults}
