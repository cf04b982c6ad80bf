"""The settings of a checkpoint's config.json, as variables for formulas."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ggufscope.architectures.formula import Formula, Operand, Scope, Variable, choose, formula


@dataclass(frozen=True)
class Option(Variable):
    """One setting; unknown if it is absent. Of a list, the block's own entry.

    Dots lead into objects and lists. `rope.NAME` is among the RoPE parameters, wherever this
    config keeps them, and `local_rope.NAME` among those of the sliding blocks.
    """

    kind: type = float
    """float for any number, bool, str, or object for the whole value as it is."""
    spellings: tuple[str, ...] = ()
    """Every name of the setting, with this one."""


@dataclass(frozen=True)
class Default(Option):
    """What transformers takes for a setting that the config leaves out."""


@dataclass(frozen=True)
class IsField(Variable):
    """Whether transformers' class has this field; unknown if the `model_type` is."""


SOURCE_ROWS = Variable("rows")
SOURCE_COLUMNS = Variable("columns")
"""The last two axes of the checkpoint's tensor at hand."""
SOURCE_PACKED = Variable("packed")
"""Whether that tensor is stored as MXFP4 blocks."""


@dataclass(frozen=True)
class _First(Formula):
    """The first operand that is known."""

    choices: tuple[Formula, ...]

    def evaluate(self, scope: Scope) -> Any:
        values = (choice.evaluate(scope) for choice in self.choices)
        return next((value for value in values if value is not None), None)

    def variables(self) -> Iterator[Variable]:
        for choice in self.choices:
            yield from choice.variables()


@dataclass(frozen=True)
class _Computed(_First):
    """A function of the operands."""

    function: Callable[..., Any]

    def evaluate(self, scope: Scope) -> Any:
        values = [choice.evaluate(scope) for choice in self.choices]
        try:
            return None if None in values else self.function(*values)
        except (ArithmeticError, LookupError, TypeError, ValueError):  # a config may hold anything
            return None


def first(*choices: Operand) -> Formula:
    """The first of these that is known."""
    return _First(tuple(map(formula, choices)))


def computed(function: Callable[..., Any], *operands: Operand) -> Formula:
    """Apply a function. The result is unknown if an operand is, or if the function fails."""
    return _Computed(tuple(map(formula, operands)), function)


def _setting(spellings: tuple[str, ...], kind: type) -> Formula:
    return first(*(source(n, kind, spellings) for source in (Option, Default) for n in spellings))


def number(*spellings: str) -> Formula:
    """A numeric setting, under the first of these names that the config has."""
    return _setting(spellings, float)


def switch(*spellings: str) -> Formula:
    """A boolean setting, under the first of these names that the config has."""
    return _setting(spellings, bool)


def word(*spellings: str) -> Formula:
    """A string setting, under the first of these names that the config has."""
    return _setting(spellings, str)


def whole(name: str) -> Formula:
    """A setting of any type, such as an entire list."""
    return _setting((name,), object)


def ratio(above: Operand, below: Operand) -> Formula:
    return computed(operator.truediv, above, below)


def one_of(value: Formula, *choices: str | int) -> Formula:
    return computed(choices.__contains__, value)


def given(value: Formula) -> Formula:
    """Whether a value is known."""
    return first(computed(lambda _: True, value), False)


UNKNOWN = first()


def only_if(condition: Formula, value: Operand) -> Formula:
    """`value` if the condition holds; otherwise unknown."""
    return choose(condition, value, UNKNOWN)


MODEL_TYPE = word("model_type")
OWN_CODE = given(whole("auto_map"))
"""Whether the checkpoint brings code, which may read settings that transformers ignores."""
NUM_HIDDEN_LAYERS = number("num_hidden_layers", "n_layer", "n_layers", "num_layers")
HIDDEN_SIZE = number("hidden_size", "n_embd", "d_model", "dim", "n_embed")
INTERMEDIATE_SIZE = number("intermediate_size", "n_inner", "d_ff", "hidden_dim")
NUM_ATTENTION_HEADS = number("num_attention_heads", "n_head", "n_heads", "num_heads")
NUM_KEY_VALUE_HEADS = number("num_key_value_heads", "n_kv_heads", "attn_config.kv_n_heads")
HEAD_DIM = number("head_dim", "d_kv")
HEAD_SIZE = first(HEAD_DIM, HIDDEN_SIZE // NUM_ATTENTION_HEADS)
MAX_POSITION_EMBEDDINGS = number("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
NUM_EXPERTS = number(
    "num_local_experts",
    "num_experts",
    "n_routed_experts",
    "moe_num_experts",
    "ffn_config.moe_num_experts",
)
MOE_INTERMEDIATE_SIZE = number("moe_intermediate_size", "expert_intermediate_size")
LAYER_TYPE = word("layer_types")
SLIDING_WINDOW = number("sliding_window")

ROPE_TYPE = first(
    # Phi-3 has called this su, yarn and longrope.
    computed(lambda factors: "longrope" if factors else None, whole("rope.long_factor")),
    computed(str.lower, word("rope.rope_type", "rope.type")),
    "default",
)
ROPE_THETA = number(
    "attn_config.rope_theta", "rope.rope_theta", "global_rope_theta", "rotary_emb_base"
)
PARTIAL_ROTARY_FACTOR = number("rope.partial_rotary_factor", "rope_pct", "rotary_pct")
ORIGINAL_MAX_POSITION_EMBEDDINGS = number("rope.original_max_position_embeddings")
