"""Whether a companion fits a model, as llama.cpp tests it when it loads the two."""

import math
import re
from collections.abc import Iterable, Iterator

from gguf import Keys

from ggufscope.architectures import keys, spec_for
from ggufscope.architectures.projectors import DEEPSTACK, Output, output_of
from ggufscope.architectures.spec import Use
from ggufscope.checks.loader.key_types import encoders, projector_type_key
from ggufscope.checks.loader.validation import validated
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.release.speculative import draft_fit
from ggufscope.checks.rule import Hit, Outcome, Severity, Skipped, Subject
from ggufscope.checks.settings import Settings
from ggufscope.formats.ggml_types import is_quantizable
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import blocks_present, padded
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded
from ggufscope.text import dims_text, plural, shorten

_EMBEDDING = "token_embd.weight"
_MODEL_HINT = "controlvector.model_hint"
_DIRECTION = re.compile(r"direction\.0*([1-9][0-9]{0,8})")
_PARTIAL = Skipped("some shards of the base model are missing")


def fit(model: Model, base: Model) -> Iterator[Outcome]:
    test = {
        Kind.MODEL: draft_fit,
        Kind.ADAPTER: _adapter,
        Kind.PROJECTOR: _projector,
        Kind.IMATRIX: _imatrix,
        Kind.CONTROL_VECTOR: _control_vector,
    }[model.kind]
    return test(model, base, shorten(base.source.filename, 120))


def fault(
    about: str, what: str, names: Iterable[str], severity: Severity = "error"
) -> Iterator[Hit]:
    """One hit for all the tensors, if there are any."""
    if listed := tuple(names):
        yield Hit(f"{what}: {folded(listed, 10)}", severity=severity, tensors=listed, about=about)


def pairs_of(
    model: Model, first: str, second: str
) -> tuple[list[tuple[Tensor, Tensor]], list[str]]:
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


def direction_layer(name: str) -> int | None:
    """The block that a control vector's tensor is for."""
    found = _DIRECTION.match(name)
    return int(found[1]) if found else None


def _adapter(model: Model, base: Model, name: str) -> Iterator[Outcome]:
    if model.architecture and model.architecture != base.architecture:
        own, other = quoted(model.architecture), quoted(base.architecture or "")
        message = f"made for another model: its architecture is {own}, and that of {name} {other}"
        yield Hit(message, keys=(Keys.General.ARCHITECTURE,))
        return
    absent, misfits = [], []
    for a, b in pairs_of(model, ".lora_a", ".lora_b")[0]:
        if (target := base.tensors_by_name.get(a.name.removesuffix(".lora_a"))) is None:
            absent.append(a.name)
        elif (dims := _product_dims(a, b)) != padded(target.dims, len(dims))[: len(dims)]:
            misfits.append((a.name, target, dims))
    if base.partial:
        yield _PARTIAL
    else:
        yield from fault("absent", f"made for another model: {name} has no tensor for", absent)
    if misfits:
        _, target, dims = misfits[0]
        what = (
            f"made for another model: {shorten(target.name, 80)} is {dims_text(target.dims)} in "
            f"{name}, but its pair makes {dims_text(dims)}; pairs that do not fit"
        )
        yield from fault("dims", what, (pair for pair, *_ in misfits))


def _product_dims(a: Tensor, b: Tensor) -> tuple[int, ...]:
    first, second = padded(a.dims, 2), padded(b.dims, 2)
    if a.name.endswith(f"{_EMBEDDING}.lora_a"):  # it is looked up by token
        return second[1], first[1]
    return first[0], second[1], *first[2:3]


def _projector(model: Model, base: Model, name: str) -> Iterator[Outcome]:
    hparams = Hyperparameters(base)
    if not (width := hparams.integer(keys.EMBEDDING_LENGTH)):
        yield Skipped("the width of the base model is not known")
        return
    if (
        hparams.spec
        and (stacked := hparams.spec.keys_by_name.get("n_deepstack_layers")) is not None
    ):
        width *= 1 + (hparams.integer(stacked) or 0)
    if not encoders(model):
        yield Skipped("the projector declares no vision or audio encoder")
    for sense in encoders(model):
        kind = model.string(projector_type_key(model, sense)) or ""
        output = output_of(kind, sense, model.tensors_by_name)
        if output is None or (found := _output_width(model, output, sense)) is None:
            yield Skipped(f"the output width of this {quoted(kind)} projector is not known")
            continue
        if kind == DEEPSTACK:
            blocks = model.integer("clip.vision.block_count") or 0
            deep = blocks_present(model, "v.deepstack")
            found *= 1 + sum(n < blocks and "fc1.weight" in parts for n, parts in deep.items())
        if found != width:
            yield Hit(
                f"made for another model: its {sense} output is {found:,} wide, "
                f"but {name} takes {width:,}",
                tensors=(output.tensor,) if output.tensor else (),
                about=sense,
            )


def _output_width(model: Model, output: Output, sense: str) -> int | None:
    if not output.tensor:
        return model.integer(f"clip.{sense}.projection_dim")
    tensor = model.tensors_by_name.get(output.tensor)
    return padded(tensor.dims, 2)[output.axis] if tensor else None


def _control_vector(model: Model, base: Model, name: str) -> Iterator[Outcome]:
    hparams = Hyperparameters(base)
    width, blocks = hparams.integer(keys.EMBEDDING_LENGTH), hparams.integer(keys.BLOCK_COUNT)
    if not (width and blocks):
        yield Skipped("the width or depth of the base model is not known")
        return
    if model.tensors and all(tensor.elements != width for tensor in model.tensors):
        found = plural(model.tensors[0].elements, "value")
        message = f"made for another model: its directions have {found}, but {name} takes {width:,}"
        yield Hit(message, tensors=tuple(model.tensors_by_name), about="width")
        return
    # Some tools write the checkpoint's model_type here, such as "mistral" for a llama.
    if (hint := model.string(_MODEL_HINT)) and spec_for(hint) and hint != base.architecture:
        message = (
            f"{_MODEL_HINT} is {quoted(hint)}, but {name} is {quoted(base.architecture or '')}"
        )
        yield Hit(message, severity="warning", keys=(_MODEL_HINT,))
    beyond = (t.name for t in model.tensors if (direction_layer(t.name) or 0) >= blocks)
    what = f"{name} has {plural(blocks, 'block')}, so llama.cpp ignores"
    yield from fault("beyond", what, beyond, "warning")


def _imatrix(model: Model, base: Model, name: str) -> Iterator[Outcome]:
    sums = {
        t.name.removesuffix(".in_sum2"): t for t, _ in pairs_of(model, ".in_sum2", ".counts")[0]
    }
    targets = base.tensors_by_name
    misfits = [
        (own, target)
        for target in filter(is_quantizable, targets.values())
        if (own := sums.get(target.name)) and target.name != _EMBEDDING
        if own.elements != math.prod(padded(target.dims, 3)[::2])
    ]
    if misfits:
        own, target = misfits[0]
        what = (
            f"made for another model: {shorten(target.name, 80)} is {dims_text(target.dims)} in "
            f"{name}, but its sums are {dims_text(own.dims)}; llama-quantize refuses"
        )
        yield from fault("dims", what, (own.name for own, _ in misfits))
        return
    if base.partial:
        yield _PARTIAL
    else:
        unexpected = (own.name for target, own in sums.items() if target not in targets)
        yield from fault("absent", f"{name} has no tensor for", unexpected, "warning")
    if not model.partial:
        yield from _uncovered(model, base, name)


def _uncovered(model: Model, base: Model, name: str) -> Iterator[Hit]:
    """llama-imatrix collects for the matrices under `blk.` that a prompt passes through."""
    lacking = [
        tensor.name
        for tensor in filter(is_quantizable, base.tensors_by_name.values())
        if tensor.name.startswith("blk.") and f"{tensor.name}.in_sum2" not in model.tensors_by_name
    ]
    unused = _never_multiplied(base) if lacking else set()
    effect = "IQ1, IQ2, IQ3_XXS and Q2_K_S refuse them, and other types lose accuracy"
    if missed := tuple(tensor for tensor in lacking if tensor not in unused):
        message = f"it lacks {plural(len(missed), 'tensor')} of {name}: {folded(missed, 10)}"
        hint = f"Compute it again on this model: {effect}."
        yield Hit(message, hint, "warning", missed, about="uncovered")
    if unrun := tuple(tensor for tensor in lacking if tensor in unused):
        message = f"llama-imatrix collects nothing for these tensors of {name}: {folded(unrun, 10)}"
        hint = "IQ1, IQ2, IQ3_XXS and Q2_K_S refuse them: give them a wider --tensor-type."
        yield Hit(message, hint, "note", unrun, about="idle")


def _never_multiplied(base: Model) -> set[str]:
    validation = validated(Subject(base, Settings()))
    if validation is None or (spec := validation.spec) is None:
        return set()
    return base.tensors_by_name.keys() - {
        expected.name
        for expected in (*validation.layout.fitting, *validation.layout.misshapen)
        if expected.entry.use is Use.MATRIX
        and expected.evaluate(expected.entry.computed & ~spec.cache.predicts, validation.hparams)
        is not False
    }
