"""The hyperparameter keys that llama.cpp reads, with its types and defaults."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from gguf import GGUFValueType

from ggufscope.architectures.builds import MAX_LAYERS
from ggufscope.architectures.formula import (
    ALWAYS,
    ANY_SIZE,
    CURRENT,
    LAYER,
    NEVER,
    Formula,
    Operand,
    Variable,
    choose,
)


class Form(Enum):
    """Whether a key may hold an array."""

    SCALAR = auto()
    PER_LAYER = auto()  # one value for all blocks, or an array with one for each
    SECTIONS = auto()  # one value for all axes, or an array with one for each
    PERIOD = auto()  # one value; llama.cpp passes over an array and keeps its default
    LIST = auto()  # an array of any length; past its end, the default


@dataclass(frozen=True)
class Key(Variable):
    """A metadata key, named without its architecture prefix.

    In a formula it stands for the value that llama.cpp uses; of an array, the block's own entry.
    """

    type: GGUFValueType = GGUFValueType.UINT32
    default: Operand | None = None
    required: bool = False
    form: Form = Form.SCALAR
    read_when: Formula = ALWAYS
    required_when: Formula = ALWAYS
    entries: Formula | None = None  # of a per-layer array, if not block_count
    prefixed: bool = True
    maximum: int | None = None
    enforced: bool = True  # otherwise llama.cpp loads the file however wrong the key is
    older: Key | None = None  # the key as the older build reads it, if that differs

    def full_name(self, architecture: str) -> str:
        return f"{architecture}.{self.name}" if self.prefixed else self.name

    def needed(self, when: Formula = ALWAYS) -> Key:
        """The same key, for an architecture that cannot do without it."""
        return self._changed(required=True, required_when=when)

    def defaulting_to(self, default: Operand) -> Key:
        return self._changed(default=default)

    def only_when(self, condition: Formula) -> Key:
        """The same key, which llama.cpp does not look at unless `condition` holds."""
        return self._changed(read_when=condition)

    def per_layer(self, entries: Formula | None = None) -> Key:
        """The same key, which may also be an array with a value for each block."""
        return replace(self, form=Form.PER_LAYER, entries=entries)

    def newly_per_layer(self) -> Key:
        """The same key, which only the current build takes as an array."""
        return self.per_layer().formerly(self if self.older is None else self.older)

    def formerly(self, older: Key) -> Key:
        return replace(self, older=older)

    def _changed(self, **changes: Any) -> Key:
        older = None if self.older is None else replace(self.older, **changes)
        return replace(self, older=older, **changes)

    @property
    def length(self) -> Formula:
        """The number of entries in the stored array; 0 if the key holds none."""
        return Length(self.name, self)


@dataclass(frozen=True)
class Length(Variable):
    key: Key

    def variables(self) -> Iterator[Variable]:
        yield self.key


_F32, _BOOL, _STRING = GGUFValueType.FLOAT32, GGUFValueType.BOOL, GGUFValueType.STRING

CONTEXT = Key("context_length", required=True)
WIDTH = Key("embedding_length", required=True)
BLOCKS = Key("block_count", required=True, maximum=MAX_LAYERS)
OUTPUT_WIDTH = Key("embedding_length_out", default=0)
FEED_FORWARD = Key("feed_forward_length", default=0, form=Form.PER_LAYER)
POOLING = Key("pooling_type", default=0)
VOCAB_SIZE = Key("vocab_size")
PREDICTION_BLOCKS = Key("nextn_predict_layers", default=0)
PREDICTS = LAYER >= BLOCKS - PREDICTION_BLOCKS
"""Whether a block is for multi-token prediction."""
DECODER_BLOCKS = Key("decoder_block_count", default=BLOCKS, maximum=MAX_LAYERS)
DECODER_START = Key("decoder_start_token_id")
TOKEN_TYPES = Key("tokenizer.ggml.token_type_count", default=0, prefixed=False)

HEADS = Key("attention.head_count", default=0, form=Form.PER_LAYER)
KV_HEADS = Key("attention.head_count_kv", default=HEADS, form=Form.PER_LAYER)
_HEAD_SIZE = choose(HEADS > 0, WIDTH // HEADS, 0)
KEY_LENGTH = Key("attention.key_length", default=_HEAD_SIZE, read_when=HEADS > 0)
VALUE_LENGTH = Key("attention.value_length", default=_HEAD_SIZE, read_when=HEADS > 0)
KEY_LENGTH_SWA = Key("attention.key_length_swa", default=KEY_LENGTH)
VALUE_LENGTH_SWA = Key("attention.value_length_swa", default=VALUE_LENGTH)
CAUSAL = Key("attention.causal", _BOOL, default=True)
RMS_EPSILON = Key("attention.layer_norm_rms_epsilon", _F32, required=True)
EPSILON = Key("attention.layer_norm_epsilon", _F32, required=True)
WINDOW = Key("attention.sliding_window", default=0)
_PERIOD = Key("attention.sliding_window_pattern", form=Form.PERIOD)
WINDOW_PERIOD = _PERIOD.per_layer(ANY_SIZE).formerly(_PERIOD)
"""A period or, for the current build, an array of any length that flags the sliding blocks."""
WINDOW_FLAGS = Key(_PERIOD.name, default=0, form=Form.LIST).formerly(Key(_PERIOD.name).per_layer())
"""The same key, where it must be an array. The older build wants one entry for each block."""
BUCKETS = Key("attention.relative_buckets_count", required=True)
QUERY_RANK = Key("attention.q_lora_rank", default=0)
KV_RANK = Key("attention.kv_lora_rank", default=0)
KEY_LENGTH_MLA = Key("attention.key_length_mla", default=0)
VALUE_LENGTH_MLA = Key("attention.value_length_mla", default=0)

EXPERTS = Key("expert_count", default=0)
EXPERTS_USED = Key("expert_used_count", default=0).newly_per_layer()
EXPERT_GROUPS = Key("expert_group_count", default=0)
EXPERT_GROUPS_USED = Key("expert_group_used_count", default=0)
EXPERT_WIDTH = Key("expert_feed_forward_length", default=0).newly_per_layer()
SHARED_EXPERT_WIDTH = Key("expert_shared_feed_forward_length", default=0)
SHARED_EXPERTS = Key("expert_shared_count", default=0)
DENSE_BLOCKS = Key("leading_dense_block_count", default=0)
EXPERT_STEP = Key("interleave_moe_layer_step", default=0)

LOGIT_SCALE = Key("logit_scale", _F32, default=0.0)
RESIDUAL_SCALE = Key("residual_scale", _F32, default=0.0)
EMBEDDING_SCALE = Key("embedding_scale", _F32, default=0.0)
ATTENTION_SCALE = Key("attention.scale", _F32, default=0.0)
FINAL_CAP = Key("final_logit_softcapping", _F32, default=0.0)

ROPE_DIMS = Key("rope.dimension_count", default=KEY_LENGTH, read_when=HEADS > 0)
ROPE_DIMS_SWA = Key("rope.dimension_count_swa", default=ROPE_DIMS)
ROPE_SECTIONS = Key("rope.dimension_sections", GGUFValueType.INT32, default=0, form=Form.SECTIONS)
ROPE_BASE = Key("rope.freq_base", _F32, default=10000.0)
ROPE_BASE_SWA = Key("rope.freq_base_swa", _F32, default=ROPE_BASE)
ROPE_SCALING = Key("rope.scaling.type", _STRING, default="linear")
ROPE_SCALE_LINEAR = Key("rope.scale_linear", _F32, default=0.0)
ROPE_FACTOR = Key("rope.scaling.factor", _F32, default=ROPE_SCALE_LINEAR)
ROPE_ATTN_FACTOR = Key("rope.scaling.attn_factor", _F32, default=1.0)
ROPE_ORIGINAL_CONTEXT = Key("rope.scaling.original_context_length", default=CONTEXT)
ROPE_FINETUNED = Key("rope.scaling.finetuned", _BOOL, default=False)
ROPE_LOG_MULTIPLIER = Key("rope.scaling.yarn_log_multiplier", _F32, default=0.0)

SSM_KERNEL = Key("ssm.conv_kernel", required=True)
SSM_INNER = Key("ssm.inner_size", required=True)
SSM_STATE = Key("ssm.state_size", required=True)
SSM_RANK = Key("ssm.time_step_rank", required=True)
SSM_GROUPS = Key("ssm.group_count", default=0)
ATTENTION_INTERVAL = Key("full_attention_interval", default=4)
RECURRENT_BLOCKS = Key("attention.recurrent_layers", form=Form.PER_LAYER, read_when=CURRENT)

UNSET = 2**32 - 1
"""A default that stands for no value, which findings therefore do not show."""

COMMON_KEYS = (
    CONTEXT,
    WIDTH,
    BLOCKS,
    OUTPUT_WIDTH,
    FEED_FORWARD,
    POOLING,
    HEADS,
    KV_HEADS,
    KEY_LENGTH,
    VALUE_LENGTH,
    KEY_LENGTH_SWA,
    VALUE_LENGTH_SWA,
    CAUSAL,
    EXPERTS,
    EXPERTS_USED,
    EXPERT_GROUPS,
    EXPERT_GROUPS_USED,
    ROPE_DIMS,
    ROPE_DIMS_SWA,
    ROPE_BASE,
    ROPE_SCALING,
    ROPE_SCALE_LINEAR,
    ROPE_FACTOR,
    ROPE_ATTN_FACTOR,
    ROPE_ORIGINAL_CONTEXT,
    ROPE_FINETUNED,
    Key("rope.scaling.alpha", _F32, default=0.0),
    Key("classifier.output_labels", _STRING, form=Form.LIST),
    *(
        key.only_when(CURRENT)
        for key in (
            PREDICTION_BLOCKS,
            Key("classifier.pooling_type"),
            Key("classifier.activation", _STRING),
            Key("classifier_free_guidance", _BOOL),
            Key("decision.labels", _STRING, form=Form.LIST),
            Key("rope.section_order", _STRING),
        )
    ),
)
"""What llama.cpp reads for every architecture."""


def real(name: str, default: float = 0.0) -> Key:
    """An optional f32 key."""
    return Key(name, _F32, default=default)


def flag(name: str) -> Key:
    """An optional key that is false unless set."""
    return Key(name, _BOOL, default=False)


def derived(name: str, value: Formula) -> Key:
    """A block count that no single key holds. Findings call it `name`."""
    return Key(name, default=value, read_when=NEVER)
