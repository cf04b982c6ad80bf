"""Rules on which tensors a model has, and on their dims and storage types."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gguf import GGUFValueType, Keys

from ggufscope.architectures import keys
from ggufscope.architectures.builds import LLAMA_CPP_BUILD
from ggufscope.architectures.formula import VOCABULARY, Has
from ggufscope.architectures.spec import Use
from ggufscope.checks.loader.validation import (
    MODELS,
    Validation,
    not_validated,
    stacks_of,
    validated,
    without_spec,
)
from ggufscope.checks.loader.wording import full_names, keys_behind, keys_in, quoted, settings_text
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, Subject, rule
from ggufscope.formats.ggml_types import NOT_FOR_WEIGHTS
from ggufscope.formats.header import Tensor
from ggufscope.model.edits import Edit
from ggufscope.model.layout import Dims, ExpectedTensor, blocks_present, padded
from ggufscope.model.model import Kind, Model
from ggufscope.model.names import MOST_LISTED, folded, parse_name
from ggufscope.text import dims_text, listing, plural


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an unexpected tensor is likely to have come from."""

    description: str
    remedy: str


_ORIGINS = {
    r"\.lora_[ab]$|\.lora_[AB]\.|\.base_layer\.": Origin(
        "from a LoRA adapter that was not merged",
        "Merge the adapter before converting, or convert it alone with convert_lora_to_gguf.py.",
    ),
    r"^(v|a|mm|resampler|visual|vision_tower|vision_model|audio_tower)\.": Origin(
        "from a vision or audio encoder, which Ollama packs into the model's file",
        "llama.cpp needs it in a file of its own: convert once without --mmproj, and once with.",
    ),
    r"attn_rot_embd|inv_freq|masked_bias|position_ids": Origin(
        "a buffer that the checkpoint stores and llama.cpp computes",
        "Convert the model again with a current converter, which drops it.",
    ),
    r"\.ffn_(gate|up|down)\.[0-9]+\.": Origin(
        "from an old conversion that stored each expert by itself",
        "Convert the model again with a current converter, which stacks the experts.",
    ),
    r"^mtp\.": Origin(
        "multi-token prediction weights, under the checkpoint's names",
        "Convert the model again with a current converter.",
    ),
    r"^(model|transformer|encoder|decoder|layers|h|lm_head|backbone)\.": Origin(
        "under the checkpoint's own names, which the converter did not map",
        "Map them to GGUF names (see gguf.get_tensor_name_map), or drop them.",
    ),
    r"\.(in_sum2|counts)$": Origin("from an importance matrix", "Keep it in a file of its own."),
}


def likely_origin(name: str) -> Origin | None:
    return next((origin for pattern, origin in _ORIGINS.items() if re.search(pattern, name)), None)


EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"


@rule(
    "missing-tensor",
    "error",
    kinds=MODELS,
    hint="Check that the checkpoint is whole, and convert it again.",
)
def missing_tensor(subject: Subject) -> Iterator[Outcome]:
    """Tensors that the architecture needs are absent. llama.cpp names only the first; this lists
    them all."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    elif validation.spec is None:
        yield without_spec(subject)
    else:
        if any(
            validation.hparams.integer(count) is None for _, count in stacks_of(validation.hparams)
        ):
            yield Skipped("the number of blocks is not known")
        missing = validation.layout.missing
        if _holds_only_prediction(validation):
            missing = [expected for expected in missing if not _in_trunk(expected, validation)]
            hint = "Load it beside the model that it drafts for."
            yield Hit("the file holds only the multi-token prediction blocks", hint, "note")
        if names := _as_in_other_blocks(missing, validation):
            yield Hit(f"{plural(len(names), 'tensor')} missing: {folded(names)}", tensors=names)


def _as_in_other_blocks(missing: list[ExpectedTensor], validation: Validation) -> tuple[str, ...]:
    """The names, with a fused tensor in place of its parts if other blocks have it fused."""
    entries = {
        id(expected.entry): expected.entry for expected in validation.layout.fitting
    }.values()
    fused = {Has(entry.name) for entry in entries if Has(entry.name) in entry.when.variables()}

    def name(expected: ExpectedTensor) -> str:
        when = expected.entry.when
        mentioned = (v for v in when.variables() if v in fused)
        instead = (
            v
            for v in mentioned
            if not expected.evaluate(when.supposing((v,), True), validation.hparams)
        )
        return expected.prefix + next(instead, expected.entry).name

    return tuple(dict.fromkeys(map(name, missing)))


def _in_trunk(expected: ExpectedTensor, validation: Validation) -> bool:
    assert validation.spec
    return bool(expected.prefix) and not expected.evaluate(
        validation.spec.cache.predicts, validation.hparams
    )


def _holds_only_prediction(validation: Validation) -> bool:
    assert validation.spec
    names = (parse_name(tensor.name) for tensor in validation.hparams.model.tensors)
    layers = (name.layer for name in names if name.stack == "blk" and name.layer is not None)
    predicting = (
        validation.hparams.evaluate(validation.spec.cache.predicts, layer) for layer in layers
    )
    return bool(next(predicting, False)) and all(predicting)


@rule(
    "tied-output",
    "note",
    kinds={Kind.MODEL},
    hint="That is right if config.json has tie_word_embeddings.",
)
def tied_output(subject: Subject) -> Iterator[Outcome]:
    """There is no `output.weight`, so llama.cpp computes logits with the embedding. That is
    normal for a model with tied weights, and gives nonsense for any other."""
    validation = validated(subject)
    if validation is None or validation.spec is None or subject.model.partial:
        yield NOT_APPLICABLE
    elif any(
        expected.name == OUTPUT and expected.evaluate(expected.entry.computed, validation.hparams)
        for expected in validation.layout.optional_absent
    ):
        yield Hit(f"there is no {OUTPUT}, so {EMBEDDING} serves as the output matrix")


@rule(
    "surplus-tensor",
    "error",
    kinds=MODELS,
    hint="Drop them, or convert with llama.cpp's own converter.",
)
def surplus_tensor(subject: Subject) -> Iterator[Outcome]:
    """The file has tensors that the architecture does not, so llama.cpp refuses it with "wrong
    number of tensors"."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    if not validation.known:
        yield without_spec(subject)
        return
    unwanted = {expected.name: expected for expected in validation.layout.unwanted}
    by_origin: dict[Origin | None, list[str]] = defaultdict(list)
    for name in _surplus(validation):
        expected = unwanted.get(name)
        if expected and subject.model.partial:
            continue  # whether it belongs may depend on a tensor in a shard that was not read
        by_origin[_excluded(expected, validation) if expected else likely_origin(name)].append(name)
    for origin, names in by_origin.items():
        unknown = f"not part of {subject.model.architecture} in llama.cpp {LLAMA_CPP_BUILD}"
        yield Hit(
            f"{plural(len(names), 'surplus tensor')}, {origin.description if origin else unknown}: "
            + folded(names, 10),
            origin.remedy if origin else "",
            tensors=tuple(names),
            unknown=origin is None,
        )


def _surplus(validation: Validation) -> Iterator[str]:
    hparams = validation.hparams
    counts = {prefix: hparams.integer(key) for prefix, key in stacks_of(hparams)}
    for name in hparams.model.tensors_by_name:
        counted = counts.get(parse_name(name).stack, 0) is not None
        if counted and name not in validation.layout.accounted:
            yield name


def _excluded(expected: ExpectedTensor, validation: Validation) -> Origin:
    """Why a tensor that the architecture can have is not loaded from this file."""
    condition = expected.entry.when
    others = {v.name: v.whole for v in condition.variables() if isinstance(v, Has)}
    reasons = [settings_text(validation.hparams, keys_in(condition))]
    for other, whole in sorted(others.items()):
        found = validation.hparams.model.tensors_by_name.get(
            other if whole else expected.prefix + other
        )
        reasons.append(f"{other} {f'stored as {found.type}' if found else 'absent'}")
    given = ", ".join(filter(None, reasons))
    return Origin(f"not loaded with {given}", "Correct the keys, or drop the tensors.")


@rule(
    "uneven-blocks",
    "error",
    kinds=MODELS,
    hint="Check that the checkpoint is whole, and convert it again.",
)
def uneven_blocks(subject: Subject) -> Iterator[Outcome]:
    """A tensor that llama.cpp can do without, such as a bias, is in some blocks and not in others;
    or every block lacks one that the model cannot do without. The model then loads and computes
    something else. In an unknown architecture, it is a warning if one block lacks a tensor that the
    others have, or has it in another shape."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
    elif subject.model.partial:
        yield Skipped("some shards were not read")
    elif validation.spec:
        yield from _uneven_options(validation)
    elif _has_per_layer_keys(subject.model, len(validation.hparams.layers or ())):
        yield Skipped("the blocks differ by design, and there is no spec to say how", unknown=True)
    else:
        yield from _odd_blocks(subject.model)


def _uneven_options(validation: Validation) -> Iterator[Hit]:
    # Scales go with a tensor's storage type, which may well vary.
    used = {
        expected.kind
        for expected in validation.layout.fitting + validation.layout.misshapen
        if expected.evaluate(expected.entry.computed, validation.hparams)
        and not expected.entry.is_scale
    }
    absent = tuple(
        expected.name
        for expected in validation.layout.optional_absent
        if expected.kind in used and expected.evaluate(expected.entry.computed, validation.hparams)
    )
    if absent:
        yield Hit(f"absent, though other blocks have it: {folded(absent)}", tensors=absent)
    speculative = _holds_only_prediction(validation)
    if lost := tuple(
        expected.name
        for expected in validation.layout.optional_absent
        if expected.entry.expected
        and not (speculative and _in_trunk(expected, validation))
        and expected.kind not in used
        and expected.evaluate(expected.entry.computed, validation.hparams)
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
        yield Hit(listing(cases), severity="warning", tensors=tuple(names))


_TRANSPOSE_HINT = (
    "Transpose it in the converter. GGUF dims are numpy's reversed, and layers such as GPT-2's "
    "Conv1D store their weights the other way round."
)


@rule(
    "tensor-shape",
    "error",
    kinds=MODELS,
    hint="Convert the model again, from a matching config.json.",
)
def tensor_shape(subject: Subject) -> Iterator[Outcome]:
    """A tensor's dims are not those that the hyperparameters give. Dims are in GGUF order, row
    length first. A square matrix that was transposed cannot be seen here: `ggufscope diff`
    finds it against the checkpoint."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    hparams, misshapen = validation.hparams, validation.layout.misshapen
    if validation.spec is None:
        yield without_spec(subject)
    elif hidden := [key for key, found in validation.invalid if hparams[key].value is None]:
        sized = (size for expected in validation.layout.fitting for size in expected.entry.dims)
        needed = {key.name for key in keys_behind(hparams, *{id(s): s for s in sized}.values())}
        if names := [hparams[key].key for key in hidden if key.name in needed]:
            yield Skipped(f"some sizes are not known without a valid {listing(names)}")
    alike: dict[object, list[ExpectedTensor]] = defaultdict(list)
    for expected in misshapen:
        assert expected.found
        alike[
            parse_name(expected.name).pattern, expected.found.dims, expected.dims(hparams)
        ].append(expected)
    groups = list(alike.values())
    yield from (_misshapen(tensors, validation) for tensors in groups[:MOST_LISTED])
    if rest := tuple(expected.name for tensors in groups[MOST_LISTED:] for expected in tensors):
        yield Hit(f"more tensors have wrong dims: {folded(rest)}", tensors=rest)


def _misshapen(tensors: list[ExpectedTensor], validation: Validation) -> Hit:
    expected, hparams = tensors[0], validation.hparams
    assert expected.found
    dims, names = expected.dims(hparams), tuple(expected.name for expected in tensors)
    sources = [settings_text(hparams, keys_behind(hparams, *expected.entry.dims))]
    if any(size is VOCABULARY for size in expected.entry.dims):
        sources.append("the number of tokens")
    message = f"{folded(names)} is {dims_text(expected.found.dims)}, not {_dims_text(dims)}"
    transposed = len(dims) > 1 and expected.found.dims == (dims[1], dims[0], *dims[2:])
    if transposed:
        message += ": it is transposed"
    if given := ", ".join(filter(None, sources)):
        message += f" (from {given})"
    behind = full_names(hparams, keys_behind(hparams, *expected.entry.dims))
    return Hit(message, _TRANSPOSE_HINT if transposed else "", tensors=names, keys=behind)


def _dims_text(dims: Dims) -> str:
    return str(list(dims)).replace("None", "?")


def vocabulary_rows(validation: Validation) -> dict[str, int]:
    """How many tokens each tensor that is indexed by token has room for."""
    return {
        expected.name: padded(expected.found.dims, len(expected.entry.dims))[-1]
        for expected in validation.layout.fitting
        if expected.entry.dims[-1] is VOCABULARY and expected.found
    }


@rule(
    "vocabulary-size",
    "error",
    kinds=MODELS,
    hint="Resize the embeddings to the tokenizer (resize_token_embeddings), or convert with the "
    "tokenizer that the model was trained with.",
)
def vocabulary_size(subject: Subject) -> Iterator[Outcome]:
    """The number of tokens is not the number of rows in the embedding or the output matrix. This
    often follows a fine-tune that added tokens. llama.cpp goes by the token list, so a
    `vocab_size` that differs from everything else is only a warning."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    count, rows = validation.hparams.evaluate(VOCABULARY), vocabulary_rows(validation)
    if count is None or not rows:
        yield Skipped(
            "there is no token list and embedding to compare", unknown=not validation.spec
        )
        return
    stated = validation.hparams[keys.VOCAB_SIZE]
    facts = [f"{name} has {size} rows" for name, size in rows.items()]
    facts += [f"{stated.key} is {stated.value}"] if stated.origin == "stored" else []
    message = f"there are {count} tokens, but {listing(facts)}"
    if wrong := tuple(name for name, size in rows.items() if size != count):
        tokens, fewest = subject.model.strings(Keys.Tokenizer.LIST) or (), min(rows.values())
        if beyond := [f"{n} {quoted(tokens[n])}" for n in range(fewest, len(tokens))[:5]]:
            more = f" and {count - fewest - 5:,} more" if count - fewest > 5 else ""
            message += f"; tokens without a row: {', '.join(beyond)}{more}"
        yield Hit(message, tensors=wrong, keys=(Keys.Tokenizer.LIST,))
    elif stated.origin == "stored" and stated.value != count:
        message = f"{stated.key} is {stated.value}, but there are {count} tokens and rows"
        edit = Edit.set(stated.key, GGUFValueType.UINT32, count)
        yield Hit(message, f"Set it to {count}.", "warning", keys=(stated.key,), edits=(edit,))


@rule("tensor-type", "error", kinds=MODELS, hint="Keep norms, biases and other vectors as F32.")
def tensor_type(subject: Subject) -> Iterator[Outcome]:
    """A tensor is stored in a type that the runtime cannot compute with in that place, so
    llama.cpp loads the file and then aborts. Norms, biases, convolution kernels and RoPE factors
    must be F32; matrices cannot be integers, F64, Q8_1 or Q8_K."""
    if (validation := validated(subject)) is None:
        yield from not_validated(subject)
        return
    if not validation.known:
        yield without_spec(subject)
        return
    wrong: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for tensor, use in _uses(validation):
        plain = use is Use.VALUES
        if use is Use.OTHER:
            continue
        unusable = tensor.type != "F32" if plain else tensor.type in NOT_FOR_WEIGHTS
        if unusable and not tensor.size_estimated:
            wrong[plain, tensor.type].append(tensor.name)
    for (plain, stored), names in wrong.items():
        needed = "F32" if plain else "F32, F16, BF16 or a quantized type for weights"
        hint = "" if plain else "Convert the model again, and quantize it with llama-quantize."
        message = f"stored as {stored} where llama.cpp needs {needed}: {folded(names)}"
        yield Hit(message, hint, tensors=tuple(names))


def _uses(validation: Validation) -> Iterator[tuple[Tensor, Use]]:
    for expected in validation.layout.fitting + validation.layout.misshapen:
        if expected.found and expected.evaluate(expected.entry.computed, validation.hparams):
            yield expected.found, expected.entry.use
