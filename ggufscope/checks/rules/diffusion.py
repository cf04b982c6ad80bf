"""Rules on what ComfyUI-GGUF and stable-diffusion.cpp need of a diffusion model.

A file that names an architecture is for ComfyUI-GGUF, since stable-diffusion.cpp neither writes
nor reads one. What only the other runtime would refuse is a note.
"""

import re
from collections.abc import Iterator, Sequence

from gguf import GGUFValueType, Keys

from ggufscope.architectures import diffusion
from ggufscope.architectures.diffusion import COMFYUI, SD_CPP
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.checks.rules.structure import misshapen_in_blocks
from ggufscope.formats.ggml_types import BLOCK_SIZES
from ggufscope.model.edits import Edit
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded
from ggufscope.model.state_dict import (
    ORIGINAL_SHAPE,
    Recognized,
    components,
    original_shape,
    recognize,
    shapes,
    squeezed,
)
from ggufscope.text import dims_text, listing, nearest, plural, shorten

_KINDS = {Kind.FOREIGN}
_ARCHITECTURE = Keys.General.ARCHITECTURE
_I32_ARRAY = (GGUFValueType.ARRAY, GGUFValueType.INT32)
_AGAIN = "Convert the model again with ComfyUI-GGUF's tools/convert.py."
_OTHER_RUNTIME = "Nothing to do, unless {} is to read this file."


def _recognized(subject: Subject) -> Recognized | None:
    return recognize(subject.model)


def _for_comfyui(model: Model) -> bool:
    return model.architecture in (*diffusion.ARCHITECTURES, diffusion.DETECTED)


def _denoiser(subject: Subject) -> dict[str, str]:
    """Return the whole names of the UNet's or transformer's tensors, by the name less a prefix."""
    model, found = subject.model, subject.shared(_recognized)
    if not found and model.architecture not in diffusion.ARCHITECTURES:
        return {}
    prefix, parts = found.prefix if found else "", components(model.tensors_by_name)
    return {
        name[len(prefix) :]: name
        for name in model.tensors_by_name
        if name.startswith(prefix)
        and (name not in parts or parts[name].name in ("unet", "transformer"))
    }


def _about_comfyui(model: Model, message: str, hint: str, names: Sequence[str], about: str) -> Hit:
    if _for_comfyui(model):
        return Hit(message, hint, tensors=tuple(names), about=about)
    return Hit(message, _OTHER_RUNTIME.format(COMFYUI), "note", tuple(names), about=about)


@rule("diffusion-architecture", "warning", kinds=_KINDS, hint=_AGAIN)
def diffusion_architecture(subject: Subject) -> Iterator[Outcome]:
    """A diffusion model has a `general.architecture` that ComfyUI-GGUF refuses, or a prefix on its
    tensor names that it does not take off. Only a note unless the file seems meant for it. Also a
    note if the tensors are not those of any family known here."""
    model, found = subject.model, subject.shared(_recognized)
    name = model.architecture
    if not found:
        if name not in diffusion.ARCHITECTURES:
            yield NOT_APPLICABLE
        elif not model.partial:
            message = (
                f"the tensors are not those that {COMFYUI} and {SD_CPP} know a {name} model by: it "
                "is another model, or has diffusers' names"
            )
            hint = "For those runtimes, convert the single-file checkpoint, not the diffusers one."
            yield Hit(message, hint, "note", keys=(_ARCHITECTURE,), about="tensors")
        return
    if name is not None and not _for_comfyui(model):
        right = _architecture_for(found, model)
        message = f"{COMFYUI} refuses the architecture {quoted(name)}, and calls this model {right}"
        if nearest(right, [name.lower()]):
            edit = Edit.set(_ARCHITECTURE, GGUFValueType.STRING, right)
            hint = f"Set {_ARCHITECTURE} to {right}."
            yield Hit(message, hint, keys=(_ARCHITECTURE,), edits=(edit,))
        else:
            yield Hit(message, _OTHER_RUNTIME.format(COMFYUI), "note", keys=(_ARCHITECTURE,))
    if found.prefix not in diffusion.PREFIXES:
        message = f"{COMFYUI} does not find tensors under the prefix {shorten(found.prefix[:-1])}"
        hint = "Take the prefix off the checkpoint's names, and convert it again."
        yield _about_comfyui(model, message, hint, (), "prefix")


def _architecture_for(found: Recognized, model: Model) -> str:
    """SDXL is the UNet that also embeds the image's size."""
    if "sd1" not in found.family.architectures:
        return found.family.architectures[0]
    sizes = (f"{found.prefix}label_emb.", f"{found.prefix}add_embedding.")
    return "sdxl" if any(name.startswith(sizes) for name in model.tensors_by_name) else "sd1"


@rule(
    "diffusion-tensor",
    "error",
    kinds=_KINDS,
    hint="Check that the checkpoint is whole, and convert it again.",
)
def diffusion_tensor(subject: Subject) -> Iterator[Outcome]:
    """A diffusion model lacks a tensor by which its runtime recognizes the family or reads its
    sizes, or its first or last layer. ComfyUI-GGUF's converter leaves 5-D tensors out until
    `fix_5d_tensors.py` has run."""
    model, found = subject.model, subject.shared(_recognized)
    if not found:
        yield NOT_APPLICABLE
    elif model.partial:
        yield Skipped("some shards were not read")
    elif found.missing:
        in_sd_cpp = model.architecture is None and found.family.in_sd_cpp
        runtime, hint = SD_CPP if in_sd_cpp else COMFYUI, ""
        message = (
            f"absent, and {runtime} needs it in {found.family.title}: {listing(found.missing)}"
        )
        if not in_sd_cpp and found.missing[0].removeprefix(found.prefix) in diffusion.FIVE_AXES:
            hint = (
                "ComfyUI-GGUF's converter sets 5-D tensors aside. Put them back with its "
                "tools/fix_5d_tensors.py, after quantizing."
            )
        known = model.architecture is None or _for_comfyui(model)
        severity: Severity = "error" if known else "warning"
        yield Hit(message, hint, severity, found.missing)


@rule("diffusion-shape", "error", kinds=_KINDS, hint=_AGAIN)
def diffusion_shape(subject: Subject) -> Iterator[Outcome]:
    """A diffusion model's tensor does not have the shape that PyTorch expects: it has lost an axis
    of 1 or its fifth axis, it does not fit its bias, or its `comfy.gguf.orig_shape` key is wrong.
    A note says if stable-diffusion.cpp, which reads no such key, cannot load the file."""
    model, names = subject.model, subject.shared(_denoiser)
    stated = [name for name in model.tensors_by_name if ORIGINAL_SHAPE + name in model.fields]
    if not names and not stated:
        yield NOT_APPLICABLE
        return
    yield from _original_shapes(model, stated)
    reported = {name for name in stated if original_shape(model, model.tensor(name)) is None}
    reported |= subject.shared(misshapen_in_blocks)
    held, found = shapes(model), subject.shared(_recognized)
    lost = {
        name: axes
        for pattern, axes in (found.family.axes.items() if found else ())
        for short, name in names.items()
        if re.fullmatch(pattern, short) and len(held[name]) != axes and name not in reported
    }
    if lost:
        cases = [f"{shorten(n, 80)} is {dims_text(held[n][::-1])}, not {lost[n]}-D" for n in lost]
        message = f"{COMFYUI} refuses a tensor that has lost an axis: {listing(cases, 2, '; ')}"
        hint = (
            "ggml's quantizers drop trailing dims of 1. Convert it with ComfyUI-GGUF's tools, and "
            f"state any shape that is still lost in {ORIGINAL_SHAPE}NAME."
        )
        yield _about_comfyui(model, message, hint, list(lost), "axes")
    unfit = {
        name: bias[0]
        for name in names.values()
        if name.endswith(".weight") and len(held[name]) == 2 and name not in reported
        if len(bias := held.get(name.removesuffix("weight") + "bias", ())) == 1
        and bias[0] != held[name][0]
    }
    if unfit and (found or _for_comfyui(model)):
        cases = [
            f"{shorten(n, 80)} has {held[n][0]:,} rows, and its bias {unfit[n]:,}" for n in unfit
        ]
        reshaped = all(held[name][1] == diffusion.RESHAPED_ROW for name in unfit)
        hint = f"The {ORIGINAL_SHAPE}* keys seem to be lost. {_AGAIN}" if reshaped else ""
        message = f"a layer's shapes disagree, for any runtime: {listing(cases, 2, '; ')}"
        yield Hit(message, hint, tensors=tuple(unfit), about="bias")


def _original_shapes(model: Model, stated: Sequence[str]) -> Iterator[Hit]:
    cases, wrong, edits, reshaped = [], [], [], []
    for name in stated:
        field, tensor = model.fields[ORIGINAL_SHAPE + name], model.tensor(name)
        if (shape := original_shape(model, tensor)) is None:
            fault = f"is not a shape of {plural(tensor.elements, 'value')}"
        elif field.types != _I32_ARRAY:
            fault = f"is {field.type_text}, not an array of i32"
            edits.append(Edit.set(field.key, GGUFValueType.INT32, shape))
        else:
            reshaped += [name] * (squeezed(shape) != squeezed(tensor.shape) and len(shape) < 5)
            continue
        cases.append(f"{shorten(field.key, 120)} {fault}")
        wrong.append(field.key)
    if cases:
        message = f"{COMFYUI} cannot restore a shape: {listing(cases, 2, '; ')}"
        yield Hit(message, keys=tuple(wrong), edits=tuple(edits))
    if reshaped:
        message = (
            f"{SD_CPP} cannot load it, since only {COMFYUI} restores the original shapes of "
            f"{plural(len(reshaped), 'tensor')}"
        )
        yield Hit(message, _OTHER_RUNTIME.format(SD_CPP), "note", tuple(reshaped), about="reshaped")


@rule("diffusion-type", "error", kinds=_KINDS, hint=_AGAIN)
def diffusion_type(subject: Subject) -> Iterator[Outcome]:
    """A diffusion model's tensor is quantized, and should not be. ComfyUI-GGUF needs F32 or F16 for
    a parameter outside a layer, such as a modulation table, and for a 5-D kernel; a vector may also
    be BF16. It is a note if the input or output layers are quantized, which costs quality."""
    model, names = subject.model, subject.shared(_denoiser)
    if not names:
        yield NOT_APPLICABLE
        return
    held, raw, coarse = shapes(model), [], []
    for short, name in names.items():
        stored, axes = model.tensors_by_name[name].type, len(held[name])
        quantized = BLOCK_SIZES.get(stored, 1) > 1
        if re.search(diffusion.USED_AS_STORED, short) or axes == 5:
            raw += [name] * (quantized or (stored == "BF16" and axes > 1))
        elif quantized and re.match(diffusion.KEPT_UNQUANTIZED, short):
            coarse.append(name)
    if raw:
        types = listing(sorted({model.tensors_by_name[name].type for name in raw}), 3, " or ")
        message = f"stored as {types} where {COMFYUI} needs F32 or F16: {folded(raw, 5)}"
        yield _about_comfyui(model, message, "Convert it again, and keep these as F32.", raw, "raw")
    if coarse:
        message = (
            f"quantized, though {COMFYUI}'s and {SD_CPP}'s tools spare it: {folded(coarse, 5)}"
        )
        hint = "These layers are small, and every pixel passes through them: keep them as F16."
        yield Hit(message, hint, "note", tuple(coarse), about="ends")
