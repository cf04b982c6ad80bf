"""Rules that need no record of the architecture: they compare a file's numbered blocks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise

from ggufscope.architectures import spec_for
from ggufscope.checks.loader.validation import for_other_runtime, validated
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Severity, Skipped, Subject, rule
from ggufscope.model.model import Kind, Model
from ggufscope.model.state_dict import is_diffusion, recognize, shapes
from ggufscope.text import dims_text, listing, shorten

Shape = tuple[int, ...]
Block = dict[str, Shape]
"""By the rest of each tensor's name."""
Stacks = dict[str, dict[int, Block]]
"""By the stack's name and the block's number. A stack may lie within a block of another."""

_NUMBER = re.compile(r"\.([0-9]{1,9})(?=\.)")
# `up_blocks.0.attentions.0.transformer_blocks.0.ff.net.0` has 4.
_MOST_NESTED = 5
# A LoRA may adapt any of a model's layers.
_LORA = re.compile(r"lora[._]|lokr_|hada_")
_NOT_A_WEIGHT = re.compile(r"scale_inv|[._]scale\Z|scale_(weight|input)|comfy_quant")
# Distilled UNets keep the numbers of the blocks that they were pruned from.
_UNET_STACK = re.compile(r"(.*?)(?:input_blocks|output_blocks|middle_block)\Z")
# A head's weight may be tied to the embedding. Activations and routers may have a bias alone.
_BIAS_ALONE = re.compile(
    r"(lm_head|predictions|\Aoutput|decoder|act_fn|activate|_b|_bias|ssm_dt)\Z"
)
_KINDS = {Kind.MODEL, Kind.FOREIGN}
_HINT = "Check that the checkpoint is whole, and convert it again."


def stacks_in(tensors: Mapping[str, Shape]) -> Stacks:
    stacks: Stacks = defaultdict(lambda: defaultdict(dict))
    for name, shape in tensors.items():
        for found in islice(_NUMBER.finditer(name), _MOST_NESTED):
            stacks[name[: found.start()]][int(found[1])][name[found.end() + 1 :]] = shape
    return {stack: dict(sorted(blocks.items())) for stack, blocks in stacks.items()}


def _has_layers(block: Block) -> bool:
    """Whether it is made of several layers. The steps of an `nn.Sequential` are numbered too, and
    those without weights leave gaps."""
    layers = {name.rpartition(".")[0] for name in block if ".parametrizations." not in name}
    return len(layers - {""}) > 1


def gaps(stacks: Stacks) -> Iterator[tuple[str, list[range]]]:
    """Yield each stack that lacks blocks before its last, with their numbers."""
    for stack, blocks in stacks.items():
        numbers = [-1, *blocks]
        absent = [range(low + 1, high) for low, high in pairwise(numbers) if high > low + 1]
        if not absent:
            continue
        steps = {high - low for low, high in pairwise(blocks)}
        at_intervals = len(blocks) > 2 and len(steps) == 1 and steps != {1}
        if unet := _UNET_STACK.match(stack):
            whole = 1 in stacks.get(f"{unet[1]}middle_block", ())
        else:
            made_of_layers = all(map(_has_layers, blocks.values()))
            named = stack.endswith("blocks") and any(map(_has_layers, blocks.values()))
            whole = named or (made_of_layers and len(blocks) > 1 and _mostly_alike(blocks))
        if whole and not at_intervals:
            yield stack, absent


def _mostly_alike(blocks: Mapping[int, Block]) -> bool:
    return 2 * max(Counter(map(frozenset, blocks.values())).values()) >= len(blocks)


def odd_tensors(stacks: Stacks) -> Iterator[tuple[str, Shape | None, Shape]]:
    """Yield each tensor by which a lone block differs from the usual one: its name, its shape or
    None if it is absent, and the usual shape."""
    for stack, blocks in stacks.items():
        if len(blocks) < 3 or not all(map(_has_layers, blocks.values())):
            continue
        forms = {number: frozenset(block.items()) for number, block in blocks.items()}
        counts, ends = Counter(forms.values()), (min(blocks), max(blocks))
        commonest = counts.most_common(1)[0][0]
        for number, form in forms.items():
            if counts[form] > 1:
                continue
            # Between two like blocks, those are the usual ones, so that stages may differ.
            between = number - 1 in forms and forms[number - 1] == forms.get(number + 1)
            usual = forms[number - 1] if between else commonest
            own, peer = blocks[number], dict(usual)
            if not own.keys() <= peer.keys() or 2 * counts[usual] <= len(blocks) * (not between):
                continue
            odd = [part for part in sorted(peer) if own.get(part) != peer[part]]
            if number in ends:
                fault = _is_fault_at_an_end(own, peer, odd)
            else:
                fault = len(odd) == 1 or counts[usual] >= len(blocks) - 3
            if fault:
                yield from ((f"{stack}.{number}.{p}", own.get(p), peer[p]) for p in odd)


def _is_fault_at_an_end(own: Block, peer: Block, odd: list[str]) -> bool:
    """A first or last block often differs by design: in several layers, in its width or in a norm.
    That leaves one other layer that is absent, or that has its values under other dims."""
    layer = odd[0].rpartition(".")[0]
    if "norm" in layer or not set(odd) <= {f"{layer}.weight", f"{layer}.bias"}:
        return False
    return all(part not in own or math.prod(own[part]) == math.prod(peer[part]) for part in odd)


def weights_missing(tensors: Mapping[str, Shape]) -> Iterator[str]:
    """Yield the weight of each layer that has a bias and nothing else."""
    held = Counter(name.rpartition(".")[0] for name in tensors)
    held.update(name.partition(".parametrizations.")[0] for name in tensors if ".param" in name)
    parents = {layer.rpartition(".")[0] for layer in held}
    for name, shape in tensors.items():
        layer, _, last = name.rpartition(".")
        alone = last == "bias" and len(shape) == 1 and held[layer] == 1 and layer not in parents
        if alone and layer and not _BIAS_ALONE.search(layer):
            yield f"{layer}.weight"


def _tensors(subject: Subject) -> dict[str, Shape]:
    """Return the tensors to look at. The loader's own rules cover the rest."""
    model = subject.model
    if spec_for(model.architecture) or any(map(_LORA.search, model.tensors_by_name)):
        return {}
    return shapes(model)


def _stacks(subject: Subject) -> Stacks:
    return stacks_in({n: s for n, s in subject.shared(_tensors).items() if not _is_scale(n)})


def _is_scale(name: str) -> bool:
    """A quantized layer's scales go with its storage type, which may vary. A norm's do not."""
    return bool(_NOT_A_WEIGHT.search(name)) and "norm" not in name


def _odd(subject: Subject) -> list[tuple[str, Shape | None, Shape]]:
    return list(odd_tensors(subject.shared(_stacks)))


def misshapen_in_blocks(subject: Subject) -> set[str]:
    """Return the weights of the layers that `odd-block` reports."""
    return {re.sub(r"\.bias\Z", ".weight", name) for name, *_ in subject.shared(_odd)}


def _unchecked(model: Model, applies: object) -> list[Outcome]:
    if not applies:
        return [NOT_APPLICABLE]
    return [Skipped("some shards were not read")] if model.partial else []


@rule("missing-block", "error", kinds=_KINDS, hint=_HINT)
def missing_block(subject: Subject) -> Iterator[Outcome]:
    """In a model with no record here, such as a diffusion or speech model, the numbers of a stack
    of blocks have a gap. Blocks at regular intervals are no gap. A last block that is absent leaves
    none, and only `diff` finds that. Only a warning in an unknown llama.cpp architecture."""
    stacks = subject.shared(_stacks)
    if unchecked := _unchecked(subject.model, stacks):
        yield from unchecked
        return
    cases, names = [], []
    for stack, absent in gaps(stacks):
        numbers = listing([f"{r[0]}-{r[-1]}" if len(r) > 1 else r[0] for r in absent])
        several = len(absent) > 1 or len(absent[0]) > 1
        which = f"{shorten(stack, 80)}.{f'{{{numbers}}}' if several else numbers}"
        verb, last = "are" if several else "is", max(stacks[stack])
        cases.append(f"{which} {verb} absent, though the blocks go on to {last}")
        names += [f"{stack}.{absent[0][0]}.{part}" for part in stacks[stack][absent[0].stop]]
    if cases:
        # Some of llama.cpp's architectures have blocks with no tensors.
        severity: Severity = "error" if for_other_runtime(subject.model) else "warning"
        yield Hit(listing(cases, 3, "; "), severity=severity, tensors=tuple(names))


@rule("odd-block", "error", kinds=_KINDS, hint=_HINT)
def odd_block(subject: Subject) -> Iterator[Outcome]:
    """In a model with no record here, one block lacks a tensor that like blocks have, or has it in
    another shape; or a layer has a bias and no weight. A first or last block, and a UNet's levels,
    may differ. It is an error in a diffusion model and otherwise a warning."""
    model, tensors = subject.model, subject.shared(_tensors)
    if unchecked := _unchecked(model, tensors):
        yield from unchecked
        return
    cases = dict.fromkeys(weights_missing(tensors), "absent, though its bias is there")
    for name, shape, usual in subject.shared(_odd):
        found = "absent" if shape is None else dims_text(shape[::-1])
        cases[name] = f"{found}, and {dims_text(usual[::-1])} in like blocks"
    if validated(subject):  # uneven-blocks compares those
        cases = {name: text for name, text in cases.items() if not name.startswith("blk.")}
    recognized = recognize(model) if cases else None
    for name in recognized.missing if recognized else ():
        cases.pop(name, None)  # diffusion-tensor reports it
    if cases:
        message = listing(
            [f"{shorten(name, 120)} is {text}" for name, text in cases.items()], 3, "; "
        )
        yield Hit(
            message, severity="error" if is_diffusion(model) else "warning", tensors=tuple(cases)
        )
