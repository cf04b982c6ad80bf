"""The quant in a file's name, `general.file_type`, and the types in the file."""

from collections.abc import Iterator

from gguf import GGUFValueType, Keys, LlamaFileType

from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, Subject, rule
from ggufscope.describe.quant_mix import BlockTypes, labels_in_name, name_allows, stored_label
from ggufscope.formats.ggml_types import BASE_TYPES
from ggufscope.formats.ggml_types import file_type_label as label_of
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind
from ggufscope.text import listing


def _block_types(subject: Subject) -> BlockTypes:
    return BlockTypes(subject.model)


def _unjudged(subject: Subject) -> Skipped | None:
    if subject.model.partial:
        return Skipped("some shards are missing")
    if any(tensor.size_estimated for tensor in subject.model.tensors):
        return Skipped("some tensors are of an unknown type")
    return None


def _types_text(types: BlockTypes) -> str:
    names = listing([name for name, _ in types.elements.most_common()])
    stock = f", as {listing(types.stock_labels, 3, ' or ')} gives" if types.stock_labels else ""
    return f"the matrices in its blocks are {names}{stock}"


@rule(
    "file-type-label",
    "warning",
    kinds={Kind.MODEL},
    hint="Quantize again, or correct the label with `ggufscope fix --set general.file_type=LABEL`.",
)
def file_type_label(subject: Subject) -> Iterator[Outcome]:
    """`general.file_type` does not fit the tensors: they are another standard quant mix, or have
    nothing of the labelled type and are far from its size. Hubs and runtimes show that label.
    Fallbacks, for rows that are not whole blocks, and custom recipes pass."""
    label = stored_label(subject.model)
    if label is None:
        yield NOT_APPLICABLE
    elif label not in BASE_TYPES:
        yield Skipped(f"the quant mix of {label} is not known")
    elif skipped := _unjudged(subject):
        yield skipped
    elif not (types := subject.shared(_block_types)).fit(label):
        key = Keys.General.FILE_TYPE
        ids = [int(each) for each in LlamaFileType if [label_of(each)] == types.stock_labels]
        edits = tuple(Edit.set(key, GGUFValueType.UINT32, each) for each in ids[:1])
        yield Hit(f"{key} says {label}, but {_types_text(types)}", keys=(key,), edits=edits)


@rule(
    "file-name-label",
    "warning",
    kinds={Kind.MODEL},
    hint="Rename the file, or quantize again to the named type.",
)
def file_name_label(subject: Subject) -> Iterator[Outcome]:
    """The quant in the file's name is not the file's own. People choose a download by that name.
    A publisher's own name, such as `Q4_K_L` or `UD-Q4_K_XL`, need only agree in its bits, and a
    custom recipe may be named after the types that it holds."""
    model = subject.model
    names, label = labels_in_name(model.source.filename), stored_label(model)
    if not names:
        yield NOT_APPLICABLE
        return
    if label and any(name_allows(named, label) for named in names):
        return
    if skipped := _unjudged(subject):
        yield skipped
        return
    types = subject.shared(_block_types)
    fitting = any(map(types.fit_name, names))
    if label in types.stock_labels or (label in BASE_TYPES and not fitting and types.fit(label)):
        key = Keys.General.FILE_TYPE
        yield Hit(f"the file's name says {names[-1]}, but {key} says {label}", keys=(key,))
    elif not fitting:
        yield Hit(f"the file's name says {names[-1]}, but {_types_text(types)}")
