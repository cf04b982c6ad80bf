"""A sample is the keys of one small model. The loader says which tensors go with them.

Each module in samples/ has a list SAMPLES, for the records in the families/ module of its name.
Keys are written without the architecture's prefix.
A sample gives only what sets it apart: the rest comes from the two tables here.
"""

import pkgutil
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    name: str
    """ARCHITECTURE, or ARCHITECTURE/VARIANT."""
    keys: dict = field(default_factory=dict)
    """None leaves out a key that the tables would give."""
    tensors: str = ""
    """The optional tensors to include, as roles or full names. `*` matches anything."""
    without: str = ""
    """Tensors to leave out, though the loader looks for them before it asks for any."""
    shapes: dict = field(default_factory=dict)
    """Tensors from which the loader reads a size, with their dims."""
    types: dict = field(default_factory=dict)
    """Roles that are stored as "F16" or "I32"."""
    target: "Sample | None" = None
    """The model that this one drafts for, and cannot run without."""
    flash_attention: bool = True
    """False if llama.cpp runs it only with `-fa off`."""

    @property
    def architecture(self):
        return self.name.partition("/")[0]


USUAL = {
    "context_length": 640,
    "embedding_length": 96,
    "block_count": 4,
    "feed_forward_length": 80,
    "attention.head_count": 6,
    "attention.head_count_kv": 2,
    "rope.freq_base": 50000.0,
    "expert_gating_func": 2,
    "expert_feed_forward_length": 56,
    "expert_shared_feed_forward_length": 88,
}
"""Given whenever the loader reads them. Heads are 16 wide, and there are 259 tokens."""

ON_DEMAND = {
    "attention.layer_norm_epsilon": 1e-5,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.group_norm_epsilon": 1e-5,
    "attention.group_norm_groups": 4,
    "attention.key_length": 24,
    "attention.value_length": 24,
    "attention.key_length_mla": 28,
    "attention.value_length_mla": 12,
    "attention.key_length_swa": 16,
    "attention.value_length_swa": 16,
    "attention.sliding_window": 300,
    "attention.sliding_window_pattern": 2,
    "attention.q_lora_rank": 44,
    "attention.kv_lora_rank": 40,
    "attention.relative_buckets_count": 14,
    "attention.clamp_kqv": 8.0,
    "attention.max_alibi_bias": 8.0,
    "attention.causal": False,
    "attention.decay_lora_rank": 11,
    "attention.iclr_lora_rank": 13,
    "attention.value_residual_mix_lora_rank": 17,
    "attention.gate_lora_rank": 19,
    "attention.indexer.head_count": 7,
    "attention.indexer.key_length": 64,
    "attention.indexer.top_k": 9,
    "rope.dimension_count": 8,
    "rope.dimension_count_swa": 8,
    "rope.dimension_sections": [3, 3, 2, 0],
    "logit_scale": 0.5,
    "residual_scale": 0.25,
    "embedding_scale": 12.0,
    "use_parallel_residual": True,
    "expert_count": 5,
    "expert_used_count": 3,
    "expert_shared_count": 1,
    "expert_weights_scale": 1.5,
    "expert_weights_norm": True,
    "expert_group_scale": 0.5,
    "experts_per_group": 1,
    "leading_dense_block_count": 1,
    "interleave_moe_layer_step": 2,
    "embedding_length_per_layer_input": 20,
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 192,
    "ssm.state_size": 32,
    "ssm.time_step_rank": 12,
    "ssm.group_count": 3,
    "kda.head_dim": 32,
    "shortconv.l_cache": 3,
    "wkv.head_size": 16,
    "time_mix_extra_dim": 11,
    "time_decay_extra_dim": 13,
    "xielu.alpha_n": 0.8,
    "xielu.alpha_p": 0.8,
    "xielu.beta": 0.5,
    "xielu.eps": -1e-6,
}
"""Given only when the loader requires them. Any other required key gets a value by its type."""

EXPERTS = {"expert_count": 5, "expert_used_count": 3}
SHARED_EXPERTS = EXPERTS | {"expert_shared_count": 2, "leading_dense_block_count": 1}
UNGROUPED = {"attention.head_count_kv": 6}
WIDE_HEADS = {"attention.key_length": 24, "attention.value_length": 24}
WINDOW = {"attention.sliding_window": 300}
NEXTN = {"nextn_predict_layers": 1, "block_count": 5}
SECTIONS = {"rope.dimension_sections": [3, 3, 2, 0]}
TOKEN_TYPES = {"tokenizer.ggml.token_type_count": 2}
DELTA_NET = {"ssm.inner_size": 288, "ssm.time_step_rank": 9, "full_attention_interval": 2}
LATENT = {"attention.q_lora_rank": 44, "attention.kv_lora_rank": 40, "rope.dimension_count": 8}
UNABSORBED = LATENT | UNGROUPED | {"attention.key_length": 28, "attention.value_length": 12}
MLA = LATENT | {"attention.head_count_kv": 1}
MLA |= {"attention.key_length": 48, "attention.value_length": 40}
MLA |= {"attention.key_length_mla": 28, "attention.value_length_mla": 12}
LATENT_EXPERTS = MLA | SHARED_EXPERTS
STREAMS = {"hyper_connection.count": 4, "hyper_connection.sinkhorn_iterations": 3}
SOME_INDEX = {"attention.indexer.types": [True, False, True, False]}
UNTIED = "output.weight exp_probs_b.bias"
NO_ATTENTION = {"attention.head_count": 0, "attention.head_count_kv": None, "rope.freq_base": None}
SOME_ATTEND = {"attention.head_count_kv": [0, 2, 0, 2]}


@cache
def sample_files():
    """The samples of each module."""
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("samples"))])
    return {m.name: import_module(f"tests.loader.samples.{m.name}").SAMPLES for m in modules}


def all_samples():
    return [sample for samples in sample_files().values() for sample in samples]


def samples_named(name):
    """Those of an architecture or a module, or one variant; otherwise the bare defaults."""
    found = [sample for sample in all_samples() if name in (sample.name, sample.architecture)]
    return found or sample_files().get(name.removesuffix(".py")) or [Sample(name)]
