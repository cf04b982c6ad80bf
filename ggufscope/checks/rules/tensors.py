"""Rules on which tensors a model has."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ggufscope.architectures.builds import LLAMA_CPP_BUILD
from ggufscope.architectures.formula import Has
from ggufscope.checks.review.block_counts import stacks_of
from ggufscope.checks.review.review import Review, not_reviewed, reviewed, without_spec
from ggufscope.checks.review.slots import Slot, blocks_present
from ggufscope.checks.review.strays import Stray, likely_stray
from ggufscope.checks.review.wording import keys_in, settings_text
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, rule
from ggufscope.checks.subject import Subject
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import folded, parse_name
from ggufscope.text import listing, plural

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"


@rule("missing-tensor", "error", hint="Check that the checkpoint is whole, and convert it again.")
def missing_tensor(subject: Subject) -> Iterator[Outcome]:
    """Tensors that the architecture needs are absent. llama.cpp names only the first; this lists
    them all."""
    if subject.model.kind is Kind.VOCABULARY:
        yield Skipped("the file has no tensors, and was taken for a vocabulary")
    elif (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    elif review.spec is None:
        yield without_spec(subject)
    else:
        if any(review.hparams.integer(count) is None for _, count in stacks_of(review.hparams)):
            yield Skipped("the number of blocks is not known")
        missing = review.layout.missing
        if _holds_only_prediction(review):
            missing = [slot for slot in missing if not _in_trunk(slot, review)]
            hint = "Load it beside the model that it drafts for."
            yield Hit("the file holds only the multi-token prediction blocks", hint, "note")
        if names := _as_in_other_blocks(missing, review):
            yield Hit(f"{plural(len(names), 'tensor')} missing: {folded(names)}", tensors=names)


def _as_in_other_blocks(missing: list[Slot], review: Review) -> tuple[str, ...]:
    """The names, with a fused tensor in place of its parts if other blocks have it fused."""
    entries = {id(slot.entry): slot.entry for slot in review.layout.filled}.values()
    fused = {Has(entry.name) for entry in entries if Has(entry.name) in entry.when.variables()}

    def name(slot: Slot) -> str:
        when = slot.entry.when
        mentioned = (v for v in when.variables() if v in fused)
        instead = (
            v for v in mentioned if not slot.evaluate(when.supposing((v,), True), review.hparams)
        )
        return slot.prefix + next(instead, slot.entry).name

    return tuple(dict.fromkeys(map(name, missing)))


def _in_trunk(slot: Slot, review: Review) -> bool:
    assert review.spec
    return bool(slot.prefix) and not slot.evaluate(review.spec.cache.predicts, review.hparams)


def _holds_only_prediction(review: Review) -> bool:
    assert review.spec
    names = (parse_name(tensor.name) for tensor in review.hparams.model.tensors)
    layers = (name.layer for name in names if name.stack == "blk" and name.layer is not None)
    predicting = (review.hparams.evaluate(review.spec.cache.predicts, layer) for layer in layers)
    return bool(next(predicting, False)) and all(predicting)


@rule("tied-output", "note", hint="That is right if config.json has tie_word_embeddings.")
def tied_output(subject: Subject) -> Iterator[Outcome]:
    """There is no `output.weight`, so llama.cpp computes logits with the embedding. That is
    normal for a model with tied weights, and gives nonsense for any other."""
    review = reviewed(subject)
    if review is None or review.spec is None or subject.model.partial:
        yield NOT_APPLICABLE
    elif any(
        slot.name == OUTPUT and slot.evaluate(slot.entry.computed, review.hparams)
        for slot in review.layout.vacant
    ):
        yield Hit(f"there is no {OUTPUT}, so {EMBEDDING} serves as the output matrix")


@rule("surplus-tensor", "error", hint="Drop them, or convert with llama.cpp's own converter.")
def surplus_tensor(subject: Subject) -> Iterator[Outcome]:
    """The file has tensors that the architecture does not, so llama.cpp refuses it with "wrong
    number of tensors"."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
        return
    if not review.known:
        yield without_spec(subject)
        return
    unwanted = {slot.name: slot for slot in review.layout.unwanted}
    by_origin: dict[Stray | None, list[str]] = defaultdict(list)
    for name in _surplus(review):
        slot = unwanted.get(name)
        if slot and subject.model.partial:
            continue  # whether it belongs may depend on a tensor in a shard that was not read
        by_origin[_excluded(slot, review) if slot else likely_stray(name)].append(name)
    for origin, names in by_origin.items():
        unknown = f"not part of {subject.model.architecture} in llama.cpp {LLAMA_CPP_BUILD}"
        yield Hit(
            f"{plural(len(names), 'surplus tensor')}, {origin.description if origin else unknown}: "
            + folded(names, 10),
            origin.remedy if origin else "",
            tensors=tuple(names),
            unknown=origin is None,
        )


def _surplus(review: Review) -> Iterator[str]:
    hparams = review.hparams
    counts = {prefix: hparams.integer(key) for prefix, key in stacks_of(hparams)}
    for name in hparams.model.tensors_by_name:
        counted = counts.get(parse_name(name).stack, 0) is not None
        if counted and name not in review.layout.accounted:
            yield name


def _excluded(slot: Slot, review: Review) -> Stray:
    """Why a tensor that the architecture can have is not loaded from this file."""
    condition = slot.entry.when
    others = {v.name: v.whole for v in condition.variables() if isinstance(v, Has)}
    reasons = [settings_text(review.hparams, keys_in(condition))]
    for other, whole in sorted(others.items()):
        found = review.hparams.model.tensors_by_name.get(other if whole else slot.prefix + other)
        reasons.append(f"{other} {f'stored as {found.type}' if found else 'absent'}")
    given = ", ".join(filter(None, reasons))
    return Stray(f"not loaded with {given}", "Correct the keys, or drop the tensors.")


@rule("uneven-blocks", "warning", hint="Check that the checkpoint is whole, and convert it again.")
def uneven_blocks(subject: Subject) -> Iterator[Outcome]:
    """A tensor that llama.cpp can do without, such as a bias, is in some blocks and not in others;
    or every block lacks one that the model cannot do without. The model then loads and computes
    something else. Without a spec, one block lacks a tensor
    that its peers have, or has it in another shape."""
    if (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    elif review.spec:
        yield from _uneven_options(review)
    elif _has_per_layer_keys(subject.model, len(review.hparams.layers or ())):
        yield Skipped("the blocks differ by design, and there is no spec to say how", unknown=True)
    else:
        yield from _odd_blocks(subject.model)


def _uneven_options(review: Review) -> Iterator[Hit]:
    # Scales go with a tensor's storage type, which may well vary.
    used = {
        slot.kind
        for slot in review.layout.filled + review.layout.misshapen
        if slot.evaluate(slot.entry.computed, review.hparams) and not slot.entry.is_scale
    }
    gaps = tuple(
        slot.name
        for slot in review.layout.vacant
        if slot.kind in used and slot.evaluate(slot.entry.computed, review.hparams)
    )
    if gaps:
        yield Hit(f"absent, though other blocks have it: {folded(gaps)}", tensors=gaps)
    drafts = _holds_only_prediction(review)
    if lost := tuple(
        slot.name
        for slot in review.layout.vacant
        if slot.entry.expected
        and not (drafts and _in_trunk(slot, review))
        and slot.kind not in used
        and slot.evaluate(slot.entry.computed, review.hparams)
    ):
        message = f"absent, so llama.cpp computes something else: {folded(lost)}"
        yield Hit(message, tensors=lost, about="everywhere")


def _has_per_layer_keys(model: Model, blocks: int) -> bool:
    return any(
        field.items is not None and len(field.items) == blocks
        for key, field in model.fields.items()
        if key.startswith(f"{model.architecture}.")
    )


def _odd_blocks(model: Model) -> Iterator[Hit]:
    blocks = blocks_present(model, "blk")
    forms = {
        layer: frozenset((part, t.dims) for part, t in block.items() if not part.endswith("scale"))
        for layer, block in blocks.items()
    }
    counts = Counter(forms.values())
    usual = [dict(form) for form, count in counts.most_common(4) if count > 1]
    cases, names = [], []
    for layer, form in forms.items():
        own = dict(form)
        peer = next((peer for peer in usual if own.keys() <= peer.keys()), None)
        if counts[form] > 1 or peer is None or 2 * len(own) < len(peer):
            continue
        for part in sorted(part for part in peer if own.get(part) != peer[part]):
            names.append(f"blk.{layer}.{part}")
            found = list(own[part]) if part in own else "absent"
            cases.append(f"{names[-1]} is {found}, and {list(peer[part])} in other blocks")
    if cases:
        yield Hit(listing(cases), tensors=tuple(names))
