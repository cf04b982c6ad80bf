"""Rules for the files that go with a model: adapters, projectors and the like."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from gguf import Keys

from ggufscope.architectures import keys, parts, spec_for
from ggufscope.architectures.builds import LLAMA_CPP_BUILD
from ggufscope.architectures.mtmd import RECORDS, encoder_spec
from ggufscope.architectures.projectors import PROJECTOR_TYPES, RETIRED_PROJECTOR_TYPES
from ggufscope.checks.loader.encoders import encoder_faults
from ggufscope.checks.loader.key_types import encoders, projector_type_key, projector_types
from ggufscope.checks.loader.validation import validated
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.release.fit import direction_layer, fault, fit, pairs_of
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, Subject, rule
from ggufscope.formats.header import Tensor
from ggufscope.model.layout import blocks_present, padded
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded, parse_name
from ggufscope.text import dims_text, listing, nearest, plural, ranges, shorten
from ggufscope.values.data import in_file_order, stored

_IN_EVERY_ENCODER_BLOCK = ("attn_out.weight", "ffn_up.weight", "ffn_down.weight")
_NO_TOWER = (
    "The converter found no tower. It skips every name with language_model in it: if the "
    "checkpoint has model.language_model.visual, rename that prefix to model.visual, and convert "
    "again. `ggufscope diff` against the checkpoint lists its names."
)
_HEADS = ("cls.weight", "cls.output.weight")
# Ten times the experts of any model.
_MOST_COUNTS = 2**14


@rule(
    "adapter",
    "error",
    hint="Convert the adapter again with convert_lora_to_gguf.py.",
    kinds={Kind.ADAPTER},
)
def adapter(subject: Subject) -> Iterator[Outcome]:
    """A LoRA adapter is not made of `lora_a` and `lora_b` pairs of one rank, for tensors that its
    architecture has."""
    model = subject.model
    for key, needed in ((Keys.General.TYPE, "adapter"), (Keys.Adapter.TYPE, "lora")):
        if (found := model.string(key)) not in (None, needed):
            yield Hit(f"{key} is {quoted(found or '')}, not {quoted(needed)}", keys=(key,))
    if not model.tensors:
        yield Hit(
            "the adapter has no tensors, so it changes nothing", severity="warning", about="empty"
        )
    pairs, absent = pairs_of(model, ".lora_a", ".lora_b")
    yield from fault("half", "half of a LoRA pair is missing", absent)
    suffixes = (".lora_a", ".lora_b", "_norm.weight")  # llama.cpp passes over norms
    unexpected = (name for name in model.tensors_by_name if not name.endswith(suffixes))
    yield from fault("suffix", "neither lora_a nor lora_b", unexpected)
    if uneven := [(a, b) for a, b in pairs if not _same_rank(a, b)]:
        a, b = uneven[0]
        what = f"the ranks differ, as in lora_a {dims_text(a.dims)} and lora_b {dims_text(b.dims)}"
        yield from fault("rank", what, (a.name for a, _ in uneven))
    spec = spec_for(model.architecture)
    if spec and spec.stacks and subject.context.base is None:  # a base model tells more
        roles = {parse_name(tensor.name).role for tensor in spec.all_tensors}
        unknown = (a.name for a, _ in pairs if parse_name(a.name).role not in roles)
        yield from fault("role", f"for tensors that {spec.name} does not have", unknown, "warning")


def _same_rank(a: Tensor, b: Tensor) -> bool:
    # The embedding's lora_a is looked up by token, so it is stored the other way round.
    axis = 0 if a.name.endswith("token_embd.weight.lora_a") else 1
    return padded(a.dims, 2)[axis] == padded(b.dims, 2)[0]


@rule(
    "projector",
    "error",
    hint="Convert it again with convert_hf_to_gguf.py --mmproj.",
    kinds={Kind.PROJECTOR},
)
def projector(subject: Subject) -> Iterator[Outcome]:
    """A multimodal projector declares no encoder, or has not the keys, tensors, shapes and storage
    types that llama.cpp needs for its type. What llama.cpp runs with a wrong result is a warning. A
    type of projector that llama.cpp is not known to have leaves it not verified."""
    model = subject.model
    if not encoders(model):
        flags = ("clip.has_vision_encoder", "clip.has_audio_encoder")
        yield Hit(f"neither {flags[0]} nor {flags[1]} is true", keys=flags)
    for key, name in projector_types(model).items():
        if name in RETIRED_PROJECTOR_TYPES:
            yield Hit(f"{key} is {quoted(name)}, which llama.cpp no longer has", keys=(key,))
        elif name not in PROJECTOR_TYPES:
            message = f"{key} is {quoted(name)}, which llama.cpp {LLAMA_CPP_BUILD} does not know"
            near = nearest(shorten(name), sorted(PROJECTOR_TYPES))
            hint = f"{near} If your build loads it, pass --ignore projector.".strip()
            yield Hit(message, hint, "warning", keys=(key,), unknown=True)
    if not model.tensors and not model.partial:
        yield Hit("the projector has no tensors", _NO_TOWER, about="empty")
        return
    for sense in encoders(model):
        yield from _encoder(model, sense)


def _encoder(model: Model, sense: str) -> Iterator[Outcome]:
    key = projector_type_key(model, sense)
    kind = model.string(key) or ""
    if spec := encoder_spec(kind, sense, model.tensors_by_name):
        yield from encoder_faults(model, spec)
    elif any(kind in records for records in RECORDS.values()):
        yield Hit(
            f"{key} is {quoted(kind)}, which has no {sense} encoder", keys=(key,), about=sense
        )
    else:
        yield Skipped(
            f"the shapes and particular tensors of a {quoted(kind)} projector have no spec"
        )
        yield from () if model.partial else _encoder_blocks(model, sense)


def _encoder_blocks(model: Model, sense: str) -> Iterator[Hit]:
    prefix, key = f"{sense[0]}.blk", f"clip.{sense}.block_count"
    blocks, declared = blocks_present(model, prefix), model.integer(key) or 0
    used = {layer: block for layer, block in blocks.items() if layer < declared}
    # Convolutional encoders number their blocks in other ways, and have none of these.
    needed = [part for part in _IN_EVERY_ENCODER_BLOCK if any(part in b for b in used.values())]
    if needed and len(used) < declared:
        message = f"{key} declares {plural(declared, 'block')}, but the file has {len(used)}"
        yield Hit(message, keys=(key,))
    absent = (f"{prefix}.{n}.{part}" for n, b in used.items() for part in needed if part not in b)
    yield from fault("missing", "missing", absent)


@rule("imatrix", "error", hint="Compute it again with llama-imatrix.", kinds={Kind.IMATRIX})
def imatrix(subject: Subject) -> Iterator[Outcome]:
    """An importance matrix is not made of F32 pairs of `in_sum2` and `counts`, with one count for
    each matrix."""
    model = subject.model
    if not model.tensors:
        yield Hit("the importance matrix has no tensors", about="empty")
    pairs, absent = pairs_of(model, ".in_sum2", ".counts")
    yield from fault("half", "half of a pair of sums and counts is missing", absent)
    yield from fault("type", "not F32", (t.name for pair in pairs for t in pair if t.type != "F32"))
    uneven = (counts.name for sums, counts in pairs if counts.elements < padded(sums.dims, 2)[1])
    yield from fault("counts", "fewer counts than rows of sums", uneven)


@rule(
    "control-vector",
    "error",
    hint="Make it again with llama-cvector-generator.",
    kinds={Kind.CONTROL_VECTOR},
)
def control_vector(subject: Subject) -> Iterator[Outcome]:
    """A control vector's tensors are not F32 vectors of one length, named `direction.N` with N
    from 1."""
    tensors = subject.model.tensors
    if not tensors:
        yield Hit("the control vector has no tensors", about="empty")
        return
    misnamed = (t.name for t in tensors if direction_layer(t.name) is None)
    yield from fault("name", "not named direction.N with N from 1", misnamed)
    yield from fault("type", "not F32", (t.name for t in tensors if t.type != "F32"))
    length = Counter(tensor.elements for tensor in tensors).most_common(1)[0][0]
    odd = [tensor for tensor in tensors if padded(tensor.dims, 1) != (length,)]
    if odd:
        what = f"{shorten(odd[0].name)} is {dims_text(odd[0].dims)}, not [{length}]"
        yield from fault("length", f"{what}; not a vector of that length", (t.name for t in odd))


@rule(
    "base-model",
    "error",
    hint="Make it again from this model, or name its own with --base.",
    kinds=[kind for kind in Kind if kind.is_companion or kind is Kind.MODEL],
)
def base_model(subject: Subject) -> Iterator[Outcome]:
    """A projector, LoRA, control vector or importance matrix was made for another model than
    `--base`, or than the one model beside it: the architecture, a width or a shape does not fit.
    What llama.cpp lets through is a warning, as for matrices that an importance matrix lacks.
    A model is checked only with `--base`, as its draft model in speculative decoding: llama.cpp
    needs nearly the same tokens in both, and the same BOS and EOS tokens around a prompt."""
    context = subject.context
    if subject.model.kind is Kind.MODEL and not _is_draft(subject):
        yield NOT_APPLICABLE
    elif context.base is None:
        yield Skipped(f"{context.why_no_base}; --base names the model that it must fit")
    else:
        requested = subject.settings.base is not None
        for outcome in fit(subject.model, context.base):
            yield (
                replace(outcome, unverified=requested) if isinstance(outcome, Skipped) else outcome
            )


def _is_draft(subject: Subject) -> bool:
    """Whether `--base` names a target for this model, other than the model itself."""
    base = subject.context.base
    if base is None or subject.settings.base is None:
        return False
    own, other = (one.shards[min(one.shards)].source for one in (subject.model, base))
    if own.path and other.path:
        return own.path.resolve() != other.path.resolve()
    return own.name != other.name


@rule("unused-experts", "warning", hint="Compute it again on more text, of more kinds.")
def unused_experts(subject: Subject) -> Iterator[Outcome]:
    """An importance matrix has a count of 0 for some experts: the text never chose them.
    llama-quantize then weighs all their columns alike, which costs most in low-bit types."""
    model = subject.model
    pairs = pairs_of(model, ".in_sum2", ".counts")[0] if model.kind is Kind.IMATRIX else []
    if not (stacks := [counts for _, counts in pairs if counts.elements > 1]):
        yield NOT_APPLICABLE
        return
    if reason := subject.settings.why_no_data(model.source):
        yield Skipped(reason)
        return
    unused: dict[str, list[str]] = defaultdict(list)
    for counts, unreadable in in_file_order(model, stacks):
        if unreadable or counts.elements > _MOST_COUNTS:
            reason = unreadable.in_general if unreadable else f"over {_MOST_COUNTS:,} experts"
            yield Skipped(reason, unverified=True)
        elif len(zeros := np.flatnonzero(stored(model, counts).read(0, counts.elements) == 0)):
            ids = f"id{'s' * (len(zeros) > 1)} {shorten(ranges(zeros.tolist()))}"
            unused[f"{ids} (of {counts.elements} experts)"].append(counts.name)
    if unused:
        places = [f"{experts} in {folded(names, 3)}" for experts, names in unused.items()]
        names = tuple(name for names in unused.values() for name in names)
        yield Hit(f"experts that were never used: {listing(places, 5, '; ')}", tensors=names)


@rule(
    "ranking-head",
    "error",
    hint="Convert the classifier's checkpoint, or set the pooling type of an embedding model.",
)
def ranking_head(subject: Subject) -> Iterator[Outcome]:
    """`pooling_type` is 4, for a reranker, but there is no `cls` tensor to compute a score with.
    llama.cpp then gives one value of an embedding as the score."""
    model, validation = subject.model, validated(subject)
    if (
        validation is None
        or not validation.hparams.evaluate(parts.IS_RERANKER)
        or (validation.spec and validation.spec.outputs_scores)
    ):
        yield NOT_APPLICABLE
    elif any(name in model.tensors_by_name for name in _HEADS):
        return
    elif model.partial:
        yield Skipped("some shards are missing")
    else:
        key = validation.hparams[keys.POOLING_TYPE].key
        message = f"{key} is 4 (rank), but there is neither {_HEADS[0]} nor {_HEADS[1]}"
        yield Hit(message, severity=None if validation.known else "warning", keys=(key,))
