"""Accounts for each key of a LoRA's adapter_config.json, and for what llama.cpp does not apply."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gguf import GGUFValueType, Keys

from ggufscope.architectures.lora import skipped_roles
from ggufscope.compare.checkpoint.adapters import FACTOR, PEFT_PREFIX, not_needed
from ggufscope.compare.checkpoint.config import Config, ConfigScope, mapping
from ggufscope.compare.checkpoint.pairing import Pairing
from ggufscope.compare.metadata.items import (
    DiffItem,
    SettingValues,
    hyperparameter_item,
    setting_item,
)
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.model.edits import Edit
from ggufscope.model.names import parse_name
from ggufscope.text import listing, plural, shorten

_FILE = "adapter_config.json"
_INVOCATION = "adapter.alora.invocation_tokens"
_MERGE = "Merge the adapter into its base model with merge_and_unload(), and convert that"

_COMPARED = "peft_type r lora_alpha use_rslora rank_pattern alpha_pattern init_lora_weights"
# These choose which tensors are saved, and each tensor is accounted for.
_BY_TENSORS = """target_modules exclude_modules layers_to_transform layers_pattern modules_to_save
    bias lora_bias trainable_token_indices ensure_weight_tying fan_in_fan_out"""
# These describe the adapter, act only in training, or belong to a key that is compared.
_HARMLESS = """task_type auto_mapping peft_version base_model_name_or_path revision inference_mode
    lora_dropout runtime_config megatron_config megatron_core loftq_config eva_config corda_config
    astra_config lora_ga_config velora_config qalora_group_size"""
_KNOWN = {*f"{_COMPARED} {_BY_TENSORS} {_HARMLESS}".split(), "alora_invocation_tokens"}
_UNSUPPORTED = {
    "use_dora": "DoRA rescales each row of the sum",
    "use_qalora": "QALoRA pools the input first",
    "use_bdlora": "BD-LoRA has block-diagonal factors",
    "arrow_config": "Arrow routes between several LoRAs",
    "kasa_config": "KaSA truncates the base weights",
    "layer_replication": "the adapter repeats layers of its base model",
}
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
_BASE_CHANGING_INITS = ("pissa", "olora", "corda", "astra", "lora_ga", "loftq")
# The key that makes PEFT save each kind of tensor that is not a factor. The first match counts.
_SAVED_BY = {
    "use_dora": "magnitude_vector",
    "lora_bias": r"\.lora_B\.",
    "trainable_token_indices": "trainable_tokens",
    "bias": r"\.bias$",
    "modules_to_save": "",
}
_MAX_PATTERNS = 2000
_MAX_CHOICES = 4
"""A pattern from the file is run only with so few repeats and choices, which bounds its time."""
_MAX_NAME = 120


def compare_adapter(
    raw: dict[str, Any], sources: Mapping[str, TensorRef], pairing: Pairing, scope: ConfigScope
) -> Iterator[DiffItem]:
    """Compare a LoRA's GGUF with what PEFT would apply. `scope` has the base's config, if any."""
    config = Config(raw).raw
    yield _alpha(config, sources, scope)
    yield from _invocation(config, scope)
    yield from _method(config)
    yield from _other_tensors(config, sources)
    yield from _skipped(pairing, scope)
    for name, value in config.items():
        if name not in _KNOWN and name not in _UNSUPPORTED and value not in (None, {}, []):
            why = f"{_FILE} sets it to {shorten(str(value))}, and its effect is not known here"
            yield setting_item(shorten(name), "not-verified", why)


def _alpha(
    config: dict[str, Any], sources: Mapping[str, TensorRef], scope: ConfigScope
) -> DiffItem:
    """llama.cpp scales each product by one alpha over that product's rank, or by 1 if it is 0."""
    key, model = Keys.Adapter.LORA_ALPHA, scope.parameters.model
    try:
        needed = _needed_alphas(config, sources)
    except ValueError as error:
        return setting_item(key, "not-verified", str(error))
    field = model.fields.get(key)
    stored = field.value if field and isinstance(field.value, float) else None
    ok = all(math.isclose(stored or rank, alpha, rel_tol=1e-6) for alpha, rank in needed)
    alphas = sorted({alpha for alpha, _ in needed})
    if not ok and not math.isclose(alphas[0], alphas[-1], rel_tol=1e-6):
        name = "alpha_pattern" if config.get("alpha_pattern") else "rank_pattern"
        shown = listing([f"{alpha:g}" for alpha in alphas])
        message = f"its modules need alphas of {shown}, and a GGUF has one for all. {_MERGE}"
        return setting_item(name, "differs", message)
    note = "" if stored else "without an alpha, llama.cpp scales each product by 1"
    if config.get("use_rslora"):
        note = "rsLoRA divides by the root of the rank, so alpha must be that much larger"
    origin = "alpha_pattern" if config.get("alpha_pattern") else "lora_alpha"
    item = hyperparameter_item(key, ok, SettingValues(origin, stored, alphas[0], note))
    return item.fixed_by(Edit.set(key, GGUFValueType.FLOAT32, alphas[0])) if alphas[0] else item


def _needed_alphas(
    config: dict[str, Any], sources: Mapping[str, TensorRef]
) -> set[tuple[float, int]]:
    """Return the alpha that each module needs in llama.cpp, with its rank. Raises ValueError."""
    needed = set()
    alphas, ranks = (_patterns(config, name) for name in ("alpha_pattern", "rank_pattern"))
    for name, ref in sources.items():
        if not (factor := FACTOR.search(name)) or factor[1] != "A" or not ref.shape:
            continue
        module = name[: factor.start()].removeprefix(PEFT_PREFIX)[-_MAX_NAME:]
        alpha = next((v for p, v in alphas if p.search(module)), config.get("lora_alpha"))
        rank = next((v for p, v in ranks if p.search(module)), config.get("r", ref.shape[0]))
        if not isinstance(alpha, int | float) or not abs(alpha) < 2**31:
            raise ValueError(f"{_FILE} is absent, or has no lora_alpha")
        if rank != ref.shape[0] or not rank:
            raise ValueError(
                f"{_FILE} gives {shorten(module)} a rank of {shorten(str(rank))}, and its factors "
                f"have {ref.shape[0]}"
            )
        needed.add((alpha * (math.sqrt(rank) if config.get("use_rslora") else 1.0), ref.shape[0]))
    if not needed:
        raise ValueError("the checkpoint has no lora_A to give a rank")
    return needed


def _patterns(config: dict[str, Any], name: str) -> list[tuple[re.Pattern[str], Any]]:
    """Compile each key as PEFT uses it: it matches the end of a module's name, from a dot."""
    given, found = mapping(config.get(name)), []
    for text, value in given.items():
        choices = sum(map(text.count, "*+?{|"))
        try:
            if choices > _MAX_CHOICES or re.search(r"\)[*+{]", text) or len(given) > _MAX_PATTERNS:
                raise re.error("too complex")
            found.append((re.compile(rf"(?:^|\.)(?:{text})$"), value))
        except (re.error, OverflowError, RecursionError):
            raise ValueError(
                f"the pattern {shorten(text)} of {name} is not followed here"
            ) from None
    return found


def _invocation(config: dict[str, Any], scope: ConfigScope) -> Iterator[DiffItem]:
    """Compare the tokens from which on an activated LoRA applies."""
    field = scope.parameters.model.fields.get(_INVOCATION)
    ours = field.value.tolist() if field and isinstance(field.value, np.ndarray) else []
    theirs = config.get("alora_invocation_tokens") or []
    if not ours and not theirs:
        return
    sides = [
        f"from the tokens {shorten(str(ids))} on" if ids else "always" for ids in (ours, theirs)
    ]
    if ours == theirs:
        yield setting_item(_INVOCATION, "matches", f"the LoRA applies {sides[0]}")
        return
    item = setting_item(
        _INVOCATION, "differs", f"the LoRA applies {sides[0]} in the GGUF, and {sides[1]} in PEFT"
    )
    if not theirs:
        item = item.fixed_by(Edit.remove(_INVOCATION))
    elif isinstance(theirs, list) and all(type(n) is int and 0 <= n < 2**31 for n in theirs):
        item = item.fixed_by(Edit.set(_INVOCATION, GGUFValueType.UINT32, theirs))
    yield item


def _method(config: dict[str, Any]) -> Iterator[DiffItem]:
    """Report each variant of LoRA that does more than add a product to the base weights."""
    lacks = "and llama.cpp only adds the product of two factors"
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        yield setting_item("peft_type", "differs", f"it is {shorten(str(kind))}, {lacks}. {_MERGE}")
    for name, what in _UNSUPPORTED.items():
        if config.get(name):
            yield setting_item(name, "differs", f"{what}, {lacks}. {_MERGE}")
    name = "init_lora_weights"
    init = config.get(name, True)
    init = init.lower() if isinstance(init, str) else init
    if isinstance(init, str) and init.startswith(_BASE_CHANGING_INITS):
        message = (
            f"with {shorten(init)}, PEFT changes the base weights before it adds the LoRA, and "
            f"llama.cpp does not. {_MERGE}"
        )
        yield setting_item(name, "differs", message)
    elif init not in _PLAIN_INITS:
        why = f"whether {shorten(str(init))} changes the base weights is not known here"
        yield setting_item(name, "not-verified", why)


def _other_tensors(config: dict[str, Any], sources: Mapping[str, TensorRef]) -> Iterator[DiffItem]:
    """Report the trained tensors that are not factors, once for each cause."""
    by_cause = defaultdict(list)
    for name in sources:
        if not FACTOR.search(name) and not not_needed(name):
            cause = next(key for key, pattern in _SAVED_BY.items() if re.search(pattern, name))
            by_cause[cause].append(shorten(name.removeprefix(PEFT_PREFIX)))
    for cause, names in by_cause.items():
        if not (cause in _UNSUPPORTED and config.get(cause)):
            message = (
                f"PEFT also loads {plural(len(names), 'tensor')} ({listing(names, 2)}), and "
                f"llama.cpp applies only pairs of factors. {_MERGE}"
            )
            yield setting_item(cause, "differs", message)


def _skipped(pairing: Pairing, scope: ConfigScope) -> Iterator[DiffItem]:
    """Report the pairs of factors that llama.cpp does not apply."""
    roles = {parse_name(name).role for name in pairing.expected if name.endswith(".lora_b")}
    skipped = sorted(roles & skipped_roles(scope.parameters.model.architecture))
    dropped = (FACTOR.sub("", name) for name in pairing.dropped if FACTOR.search(name))
    skipped += dict.fromkeys(shorten(name.removeprefix(PEFT_PREFIX)) for name in dropped)
    if skipped:
        message = f"llama.cpp does not apply a LoRA to {listing(skipped, 4)}. {_MERGE}"
        yield setting_item("target_modules", "differs", message)
    elif "token_embd" in roles and scope.config.raw.get("tie_word_embeddings"):
        message = f"llama.cpp aborts on a LoRA of an embedding that is also the head. {_MERGE}"
        yield setting_item("target_modules", "differs", message)
