"""Rules for the files that go with a model: adapters, projectors and the like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gguf import Keys

from ggufscope.architectures import general, spec_for
from ggufscope.architectures.builds import LLAMA_CPP_BUILD
from ggufscope.architectures.projectors import PROJECTOR_TYPES, RETIRED_PROJECTOR_TYPES
from ggufscope.checks.review.key_types import encoders, projector_types
from ggufscope.checks.review.slots import blocks_present, padded
from ggufscope.checks.review.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.formats.header import Tensor
from ggufscope.model.kind import Kind
from ggufscope.model.model import Model
from ggufscope.model.names import folded, parse_name
from ggufscope.text import dims_text, nearest, plural, shorten

_DIRECTION = re.compile(r"direction\.0*[1-9][0-9]{0,8}")
_IN_EVERY_ENCODER_BLOCK = ("attn_out.weight", "ffn_up.weight", "ffn_down.weight")


def _fault(what: str, names: Iterable[str], severity: Severity = "error") -> Iterator[Hit]:
    if listed := tuple(names):
        yield Hit(f"{what}: {folded(listed, 10)}", severity=severity, tensors=listed)


def _pairs(model: Model, first: str, second: str) -> tuple[list[tuple[Tensor, Tensor]], list[str]]:
    """The tensors whose names differ only in these suffixes, and the halves that are absent."""
    tensors, pairs, absent = model.tensors_by_name, [], []
    for name, tensor in tensors.items():
        for own, other in ((first, second), (second, first)):
            partner = name.removesuffix(own) + other
            if name.endswith(own) and partner not in tensors:
                absent.append(partner)
            elif name.endswith(own) and own == first:
                pairs.append((tensor, tensors[partner]))
    return pairs, [] if model.partial else absent


@rule("adapter", "error", hint="Convert the adapter again with convert_lora_to_gguf.py.")
def adapter(subject: Subject) -> Iterator[Outcome]:
    """A LoRA adapter is not made of `lora_a` and `lora_b` pairs of one rank, for tensors that its
    architecture has."""
    if subject.model.kind is not Kind.ADAPTER:
        yield NOT_APPLICABLE
        return
    model = subject.model
    yield Skipped("whether the adapter fits a base model cannot be told from this file")
    for key, needed in ((Keys.General.TYPE, "adapter"), (Keys.Adapter.TYPE, "lora")):
        if (found := model.string(key)) not in (None, needed):
            yield Hit(f"{key} is {quoted(found or '')}, not {quoted(needed)}")
    if not model.tensors:
        yield Hit("the adapter has no tensors, so it changes nothing", severity="warning")
    pairs, absent = _pairs(model, ".lora_a", ".lora_b")
    yield from _fault("half of a LoRA pair is missing", absent)
    suffixes = (".lora_a", ".lora_b", "_norm.weight")  # llama.cpp passes over norms
    strays = (name for name in model.tensors_by_name if not name.endswith(suffixes))
    yield from _fault("neither lora_a nor lora_b", strays)
    if uneven := [(a, b) for a, b in pairs if not _same_rank(a, b)]:
        a, b = uneven[0]
        what = f"the ranks differ, as in lora_a {dims_text(a.dims)} and lora_b {dims_text(b.dims)}"
        yield from _fault(what, (a.name for a, _ in uneven))
    if model.architecture and spec_for(model.architecture):
        roles = general.roles_of(model.architecture)
        aliens = (a.name for a, _ in pairs if parse_name(a.name).role not in roles)
        yield from _fault(f"for tensors that {model.architecture} does not have", aliens, "warning")


def _same_rank(a: Tensor, b: Tensor) -> bool:
    # The embedding's lora_a is looked up by token, so it is stored the other way round.
    axis = 0 if a.name.endswith("token_embd.weight.lora_a") else 1
    return padded(a.dims, 2)[axis] == padded(b.dims, 2)[0]


@rule("projector", "error", hint="Convert it again with convert_hf_to_gguf.py --mmproj.")
def projector(subject: Subject) -> Iterator[Outcome]:
    """A multimodal projector declares no encoder, or lacks blocks or tensors of one. A type of
    projector that llama.cpp is not known to have is a warning."""
    if subject.model.kind is not Kind.PROJECTOR:
        yield NOT_APPLICABLE
        return
    model = subject.model
    yield Skipped("the shapes, and the tensors particular to each type of projector, have no spec")
    if not encoders(model):
        yield Hit("neither clip.has_vision_encoder nor clip.has_audio_encoder is true")
    if not model.tensors and not model.partial:
        yield Hit("the projector has no tensors")
    for key, name in projector_types(model).items():
        if name in RETIRED_PROJECTOR_TYPES:
            yield Hit(f"{key} is {quoted(name)}, which llama.cpp no longer has", keys=(key,))
        elif name not in PROJECTOR_TYPES:
            message = f"{key} is {quoted(name)}, which llama.cpp {LLAMA_CPP_BUILD} does not know"
            near = nearest(shorten(name), sorted(PROJECTOR_TYPES))
            hint = f"That build refuses the file; another may load it. {near}".strip()
            yield Hit(message, hint, "warning", keys=(key,))
    for sense in () if model.partial else encoders(model):
        yield from _encoder_blocks(model, sense)


def _encoder_blocks(model: Model, sense: str) -> Iterator[Hit]:
    prefix, key = f"{sense[0]}.blk", f"clip.{sense}.block_count"
    blocks, declared = blocks_present(model, prefix), model.integer(key) or 0
    used = {layer: block for layer, block in blocks.items() if layer < declared}
    # Convolutional encoders number their blocks in other ways, and have none of these.
    needed = [part for part in _IN_EVERY_ENCODER_BLOCK if any(part in b for b in used.values())]
    if needed and len(used) < declared:
        yield Hit(f"{key} declares {plural(declared, 'block')}, but the file has {len(used)}")
    absent = (f"{prefix}.{n}.{part}" for n, b in used.items() for part in needed if part not in b)
    yield from _fault("missing", absent)


@rule("imatrix", "error", hint="Compute it again with llama-imatrix.")
def imatrix(subject: Subject) -> Iterator[Outcome]:
    """An importance matrix is not made of F32 pairs of `in_sum2` and `counts`, with one count for
    each matrix."""
    if subject.model.kind is not Kind.IMATRIX:
        yield NOT_APPLICABLE
        return
    model = subject.model
    if not model.tensors:
        yield Hit("the importance matrix has no tensors")
    pairs, absent = _pairs(model, ".in_sum2", ".counts")
    yield from _fault("half of a pair of sums and counts is missing", absent)
    yield from _fault("not F32", (t.name for pair in pairs for t in pair if t.type != "F32"))
    uneven = (counts.name for sums, counts in pairs if counts.elements < padded(sums.dims, 2)[1])
    yield from _fault("fewer counts than rows of sums", uneven)


@rule("control-vector", "error", hint="Make it again with llama-cvector-generator.")
def control_vector(subject: Subject) -> Iterator[Outcome]:
    """A control vector's tensors are not F32 vectors of one length, named `direction.N` with N
    from 1."""
    if subject.model.kind is not Kind.CONTROL_VECTOR:
        yield NOT_APPLICABLE
        return
    tensors = subject.model.tensors
    if not tensors:
        yield Hit("the control vector has no tensors")
        return
    misnamed = (t.name for t in tensors if not _DIRECTION.match(t.name))
    yield from _fault("not named direction.N with N from 1", misnamed)
    yield from _fault("not F32", (t.name for t in tensors if t.type != "F32"))
    length = Counter(tensor.elements for tensor in tensors).most_common(1)[0][0]
    odd = [tensor for tensor in tensors if padded(tensor.dims, 1) != (length,)]
    if odd:
        what = f"{shorten(odd[0].name)} is {dims_text(odd[0].dims)}, not [{length}]"
        yield from _fault(f"{what}; not a vector of that length", (t.name for t in odd))
