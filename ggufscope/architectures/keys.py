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

CONTEXT_LENGTH = Key("context_length", required=True)
EMBEDDING_LENGTH = Key("embedding_length", required=True)
BLOCK_COUNT = Key("block_count", required=True, maximum=MAX_LAYERS)
EMBEDDING_LENGTH_OUT = Key("embedding_length_out", default=0)
OUTPUT_WIDTH = EMBEDDING_LENGTH_OUT.otherwise(EMBEDDING_LENGTH)
FEED_FORWARD_LENGTH = Key("feed_forward_length", default=0, form=Form.PER_LAYER)
POOLING_TYPE = Key("pooling_type", default=0)
VOCAB_SIZE = Key("vocab_size")
NEXTN_PREDICT_LAYERS = Key("nextn_predict_layers", default=0)
MAIN_BLOCK_COUNT = BLOCK_COUNT - NEXTN_PREDICT_LAYERS
"""The number of blocks, less those for multi-token prediction."""
IS_NEXTN_LAYER = LAYER >= MAIN_BLOCK_COUNT
"""Whether a block is for multi-token prediction."""
DECODER_BLOCK_COUNT = Key("decoder_block_count", default=BLOCK_COUNT, maximum=MAX_LAYERS)
DECODER_START_TOKEN_ID = Key("decoder_start_token_id")
TOKEN_TYPE_COUNT = Key("tokenizer.ggml.token_type_count", default=0, prefixed=False)

HEAD_COUNT = Key("attention.head_count", default=0, form=Form.PER_LAYER)
HEAD_COUNT_KV = Key("attention.head_count_kv", default=HEAD_COUNT, form=Form.PER_LAYER)
_HEAD_SIZE = choose(HEAD_COUNT > 0, EMBEDDING_LENGTH // HEAD_COUNT, 0)
KEY_LENGTH = Key("attention.key_length", default=_HEAD_SIZE, read_when=HEAD_COUNT > 0)
VALUE_LENGTH = Key("attention.value_length", default=_HEAD_SIZE, read_when=HEAD_COUNT > 0)
KEY_LENGTH_SWA = Key("attention.key_length_swa", default=KEY_LENGTH)
VALUE_LENGTH_SWA = Key("attention.value_length_swa", default=VALUE_LENGTH)
CAUSAL = Key("attention.causal", _BOOL, default=True)
LAYER_NORM_RMS_EPSILON = Key("attention.layer_norm_rms_epsilon", _F32, required=True)
LAYER_NORM_EPSILON = Key("attention.layer_norm_epsilon", _F32, required=True)
SLIDING_WINDOW = Key("attention.sliding_window", default=0)
_PERIOD = Key("attention.sliding_window_pattern", form=Form.PERIOD)
SLIDING_WINDOW_PATTERN = _PERIOD.per_layer(ANY_SIZE).formerly(_PERIOD)
"""A period or, for the current build, an array of any length that flags the sliding blocks."""
SLIDING_WINDOW_PATTERN_ARRAY = Key(_PERIOD.name, default=0, form=Form.LIST).formerly(
    Key(_PERIOD.name).per_layer()
)
"""The same key, where it must be an array. The older build wants one entry for each block."""
HAS_SWA = SLIDING_WINDOW > 0
"""Whether the model has sliding-window attention."""
IS_SWA = SLIDING_WINDOW_PATTERN_ARRAY > 0
"""Whether the array marks this block as one with sliding-window attention."""
RELATIVE_BUCKETS_COUNT = Key("attention.relative_buckets_count", required=True)
Q_LORA_RANK = Key("attention.q_lora_rank", default=0)
KV_LORA_RANK = Key("attention.kv_lora_rank", default=0)
KEY_LENGTH_MLA = Key("attention.key_length_mla", default=0)
VALUE_LENGTH_MLA = Key("attention.value_length_mla", default=0)

EXPERT_COUNT = Key("expert_count", default=0)
EXPERT_USED_COUNT = Key("expert_used_count", default=0).newly_per_layer()
EXPERT_GROUP_COUNT = Key("expert_group_count", default=0)
EXPERT_GROUP_USED_COUNT = Key("expert_group_used_count", default=0)
EXPERT_FEED_FORWARD_LENGTH = Key("expert_feed_forward_length", default=0).newly_per_layer()
EXPERT_SHARED_FEED_FORWARD_LENGTH = Key("expert_shared_feed_forward_length", default=0)
EXPERT_SHARED_COUNT = Key("expert_shared_count", default=0)
LEADING_DENSE_BLOCK_COUNT = Key("leading_dense_block_count", default=0)
INTERLEAVE_MOE_LAYER_STEP = Key("interleave_moe_layer_step", default=0)

LOGIT_SCALE = Key("logit_scale", _F32, default=0.0)
RESIDUAL_SCALE = Key("residual_scale", _F32, default=0.0)
EMBEDDING_SCALE = Key("embedding_scale", _F32, default=0.0)
ATTENTION_SCALE = Key("attention.scale", _F32, default=0.0)
FINAL_LOGIT_SOFTCAPPING = Key("final_logit_softcapping", _F32, default=0.0)

ROPE_DIMENSION_COUNT = Key("rope.dimension_count", default=KEY_LENGTH, read_when=HEAD_COUNT > 0)
ROPE_DIMENSION_COUNT_SWA = Key("rope.dimension_count_swa", default=ROPE_DIMENSION_COUNT)
ROPE_DIMENSION_SECTIONS = Key(
    "rope.dimension_sections", GGUFValueType.INT32, default=0, form=Form.SECTIONS
)
ROPE_FREQ_BASE = Key("rope.freq_base", _F32, default=10000.0)
ROPE_FREQ_BASE_SWA = Key("rope.freq_base_swa", _F32, default=ROPE_FREQ_BASE)
ROPE_SCALING_TYPE = Key("rope.scaling.type", _STRING, default="linear")
ROPE_SCALE_LINEAR = Key("rope.scale_linear", _F32, default=0.0)
ROPE_SCALING_FACTOR = Key("rope.scaling.factor", _F32, default=ROPE_SCALE_LINEAR)
ROPE_SCALING_ATTN_FACTOR = Key("rope.scaling.attn_factor", _F32, default=1.0)
ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH = Key(
    "rope.scaling.original_context_length", default=CONTEXT_LENGTH
)
ROPE_SCALING_FINETUNED = Key("rope.scaling.finetuned", _BOOL, default=False)
ROPE_SCALING_YARN_LOG_MULTIPLIER = Key("rope.scaling.yarn_log_multiplier", _F32, default=0.0)

SSM_CONV_KERNEL = Key("ssm.conv_kernel", required=True)
SSM_INNER_SIZE = Key("ssm.inner_size", required=True)
SSM_STATE_SIZE = Key("ssm.state_size", required=True)
SSM_TIME_STEP_RANK = Key("ssm.time_step_rank", required=True)
SSM_GROUP_COUNT = Key("ssm.group_count", default=0)
FULL_ATTENTION_INTERVAL = Key("full_attention_interval", default=4)
RECURRENT_LAYERS = Key("attention.recurrent_layers", form=Form.PER_LAYER, read_when=CURRENT)

UNSET = 2**32 - 1
"""A default that stands for no value, which findings therefore do not show."""

COMMON_KEYS = (
    CONTEXT_LENGTH,
    EMBEDDING_LENGTH,
    BLOCK_COUNT,
    EMBEDDING_LENGTH_OUT,
    FEED_FORWARD_LENGTH,
    POOLING_TYPE,
    HEAD_COUNT,
    HEAD_COUNT_KV,
    KEY_LENGTH,
    VALUE_LENGTH,
    KEY_LENGTH_SWA,
    VALUE_LENGTH_SWA,
    CAUSAL,
    EXPERT_COUNT,
    EXPERT_USED_COUNT,
    EXPERT_GROUP_COUNT,
    EXPERT_GROUP_USED_COUNT,
    ROPE_DIMENSION_COUNT,
    ROPE_DIMENSION_COUNT_SWA,
    ROPE_FREQ_BASE,
    ROPE_SCALING_TYPE,
    ROPE_SCALE_LINEAR,
    ROPE_SCALING_FACTOR,
    ROPE_SCALING_ATTN_FACTOR,
    ROPE_SCALING_ORIGINAL_CONTEXT_LENGTH,
    ROPE_SCALING_FINETUNED,
    Key("rope.scaling.alpha", _F32, default=0.0),
    Key("classifier.output_labels", _STRING, form=Form.LIST),
    *(
        key.only_when(CURRENT)
        for key in (
            NEXTN_PREDICT_LAYERS,
            Key("classifier.pooling_type"),
            Key("classifier.activation", _STRING),
            Key("classifier_free_guidance", _BOOL),
            Key("decision.labels", _STRING, form=Form.LIST),
            Key("rope.section_order", _STRING),
        )
    ),
)
"""What llama.cpp reads for every architecture."""
RMS_KEYS = (*COMMON_KEYS, LAYER_NORM_RMS_EPSILON)
"""What it reads for every architecture with RMS norms."""


def real(name: str, default: float = 0.0) -> Key:
    """An optional f32 key."""
    return Key(name, _F32, default=default)


def flag(name: str) -> Key:
    """An optional key that is false unless set."""
    return Key(name, _BOOL, default=False)


def derived(name: str, value: Formula) -> Key:
    """A block count that no single key holds. Findings call it `name`."""
    return Key(name, default=value, read_when=NEVER)


SWA_KEYS = (*RMS_KEYS, SLIDING_WINDOW.needed())
SWA_ARRAY_KEYS = (*SWA_KEYS, SLIDING_WINDOW_PATTERN_ARRAY.needed())
OPTIONAL_SWA_KEYS = (
    SLIDING_WINDOW,
    SLIDING_WINDOW_PATTERN.defaulting_to(4).only_when(HAS_SWA),
    ROPE_FREQ_BASE_SWA.only_when(HAS_SWA),
)
