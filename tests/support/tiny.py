"""Tiny seeded models, of the commonest architectures, that the real llama.cpp runs.

A Python int is written as u32, a float as f32, a list of ints as i32; a numpy scalar or array
keeps its own type. A tensor is a numpy array (in numpy order), or `Stored` for any other type.
"""

from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType

from ggufscope.architectures import spec_for
from ggufscope.architectures.formula import CURRENT, LABELS, LAYER, VOCABULARY, Has, formula
from ggufscope.architectures.keys import Key, Length
from ggufscope.architectures.spec import Use
from tests.support.vocabularies import VOCABULARIES


@dataclass(frozen=True)
class Recipe:
    architecture: str
    vocabulary: str
    sizes: dict
    extras: tuple = ()  # the optional or alternative tensors to include


RMS = "attention.layer_norm_rms_epsilon"
BASE = {"context_length": 256, "embedding_length": 128, "block_count": 2}
PLAIN = BASE | {"feed_forward_length": 96, "attention.head_count": 4}
DECODER = PLAIN | {"attention.head_count_kv": 2, RMS: 1e-5, "rope.freq_base": 10000.0}
WIDE_HEADS = DECODER | {"attention.key_length": 64, "attention.value_length": 64}
LAYER_NORM = PLAIN | {"attention.layer_norm_epsilon": 1e-5}
ENCODER = LAYER_NORM | {"attention.causal": False, "pooling_type": 1}
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
SMALL_EXPERTS = EXPERTS | {"expert_feed_forward_length": 32}
WINDOW = {"attention.sliding_window": 32}
SSM = {"ssm.conv_kernel": 4, "ssm.state_size": 32}
T5 = PLAIN | {RMS: 1e-6, "attention.relative_buckets_count": 32}
T5 |= {"attention.key_length": 64, "attention.value_length": 64}
QWEN35 = WIDE_HEADS | SSM | {"block_count": 4, "full_attention_interval": 4}
QWEN35 |= {"ssm.inner_size": 128, "ssm.time_step_rank": 4, "ssm.group_count": 2}
QWEN35 |= {"rope.dimension_count": 32, "rope.dimension_sections": [6, 5, 5, 0]}
DEEPSEEK = DECODER | SMALL_EXPERTS | {"expert_shared_count": 2, "leading_dense_block_count": 1}
DEEPSEEK |= {"attention.kv_lora_rank": 64, "rope.dimension_count": 32, "expert_weights_scale": 1.0}
MLA = DEEPSEEK | {"attention.head_count_kv": 1}
MLA |= {"attention.key_length": 96, "attention.value_length": 64}
MLA |= {"attention.key_length_mla": 64, "attention.value_length_mla": 32}
UNABSORBED = DEEPSEEK | {"attention.head_count_kv": 4, "attention.q_lora_rank": 96}
UNABSORBED |= {"attention.key_length": 64, "attention.value_length": 32}
GRANITE = DECODER | {"logit_scale": 8.0, "residual_scale": 0.25, "embedding_scale": 12.0}
GEMMA2 = WIDE_HEADS | WINDOW | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
GLM4 = DECODER | {"rope.dimension_count": 16}
GROWING = {"attention.head_count": [2, 4], "attention.head_count_kv": [1, 2]}
GROWING |= {"feed_forward_length": [64, 96]}
MTP = {"nextn_predict_layers": 1}
LONG_ROPE = {"rope.scaling.original_context_length": 64, "rope.scaling.attn_factor": 1.15}

OUTPUT = ("output.weight",)
QKV_BIASES = ("attn_q.bias", "attn_k.bias", "attn_v.bias")
FUSED_QKV = ("attn_qkv.weight",)
BERT_EXTRAS = ("token_types.weight", "attn_output.bias", "ffn_up.bias", "ffn_down.bias")
LONG_FACTORS = ("rope_factors_long.weight", "rope_factors_short.weight")

RECIPES = {
    "llama": Recipe("llama", "llama", DECODER | {"rope.dimension_count": 32}, OUTPUT),
    "llama-moe": Recipe("llama", "llama", DECODER | EXPERTS, (*OUTPUT, "ffn_gate_exps.weight")),
    "llama-3": Recipe("llama", "gpt2", WIDE_HEADS, ("rope_freqs.weight",)),
    "granite": Recipe("granite", "gpt2", GRANITE | {"attention.scale": 0.125}),
    "olmo2": Recipe("olmo2", "gpt2", DECODER),
    "olmo2-sliding": Recipe("olmo2", "gpt2", DECODER | WINDOW | {"block_count": 4}),
    "phi3": Recipe("phi3", "llama", DECODER | WINDOW, (*OUTPUT, *FUSED_QKV)),
    "phi3-longrope": Recipe("phi3", "llama", DECODER | LONG_ROPE, (*FUSED_QKV, *LONG_FACTORS)),
    "glm4": Recipe("glm4", "gpt2", GLM4, (*OUTPUT, *QKV_BIASES)),
    "glm4-mtp": Recipe("glm4", "gpt2", GLM4 | MTP | {"block_count": 3}),
    "qwen2": Recipe("qwen2", "gpt2", DECODER, QKV_BIASES),
    "qwen2vl": Recipe(
        "qwen2vl", "gpt2", DECODER | {"rope.dimension_sections": [4, 6, 6, 0]}, QKV_BIASES
    ),
    "qwen2moe": Recipe(
        "qwen2moe",
        "gpt2",
        DECODER | SMALL_EXPERTS | {"expert_shared_feed_forward_length": 64},
        QKV_BIASES,
    ),
    "qwen3": Recipe("qwen3", "gpt2", WIDE_HEADS),
    "qwen3vl": Recipe(
        "qwen3vl",
        "gpt2",
        WIDE_HEADS | {"rope.dimension_sections": [12, 10, 10, 0], "n_deepstack_layers": 1},
    ),
    "qwen3moe": Recipe("qwen3moe", "gpt2", WIDE_HEADS | SMALL_EXPERTS, OUTPUT),
    "qwen35": Recipe("qwen35", "gpt2", QWEN35),
    "qwen35-mtp": Recipe(
        "qwen35", "gpt2", QWEN35 | MTP | {"block_count": 5}, ("nextn.eh_proj.weight",)
    ),
    "openelm": Recipe("openelm", "llama", WIDE_HEADS | GROWING),
    "gemma": Recipe("gemma", "llama", WIDE_HEADS),
    "gemma2": Recipe("gemma2", "llama", GEMMA2),
    "gemma3": Recipe("gemma3", "llama", DECODER | WINDOW | {"block_count": 6}),
    "gpt2": Recipe("gpt2", "gpt2", LAYER_NORM),
    "gpt-oss": Recipe("gpt-oss", "gpt2", WIDE_HEADS | SMALL_EXPERTS | WINDOW, QKV_BIASES),
    "deepseek2": Recipe(
        "deepseek2", "gpt2", MLA | {"attention.q_lora_rank": 96}, (*OUTPUT, "exp_probs_b.bias")
    ),
    "deepseek2-lite": Recipe(
        "deepseek2", "gpt2", MLA | {"block_count": 26, "embedding_length": 32}
    ),
    "deepseek2-unabsorbed": Recipe("deepseek2", "gpt2", UNABSORBED),
    "mamba": Recipe(
        "mamba",
        "gpt2",
        BASE
        | SSM
        | {"feed_forward_length": 0, "attention.head_count": 0, RMS: 1e-5}
        | {"ssm.inner_size": 256, "ssm.time_step_rank": 8},
    ),
    "bert": Recipe("bert", "bert", ENCODER, (*BERT_EXTRAS, *QKV_BIASES)),
    "nomic-bert": Recipe(
        "nomic-bert",
        "bert",
        ENCODER | {"rope.freq_base": 1000.0},
        ("token_types.weight", *FUSED_QKV),
    ),
    "t5": Recipe("t5", "t5", T5 | {"decoder_start_token_id": 0}),
    "t5encoder": Recipe("t5encoder", "t5", T5, ("ffn_gate.weight",)),
}

_NUMPY_TYPES = {np.dtype(numpy): kind for kind, numpy in gguf.GGUFReader.gguf_scalar_to_np.items()}
_PYTHON_TYPES = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
}


@dataclass(frozen=True)
class Stored:
    """Tensor bytes of any type, as `gguf.quantize` returns them."""

    data: np.ndarray
    type: GGMLQuantizationType


def quantized(values, kind):
    return Stored(gguf.quantize(np.asarray(values, np.float32), kind), kind)


@dataclass
class Tiny:
    """A model in memory, under full key and tensor names."""

    keys: dict
    tensors: dict = field(default_factory=dict)

    def write(self, path):
        writer = gguf.GGUFWriter(path, "")
        writer.kv_data[0].clear()  # the writer has added general.architecture itself
        for name, value in self.keys.items():
            writer.add_key_value(name, *_typed(value))
        for name, tensor in self.tensors.items():
            if isinstance(tensor, Stored):
                writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
            else:
                writer.add_tensor(name, np.ascontiguousarray(tensor))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def _typed(value):
    if isinstance(value, np.ndarray):
        return value.tolist(), GGUFValueType.ARRAY, _NUMPY_TYPES[value.dtype]
    if isinstance(value, np.generic):
        return value.item(), _NUMPY_TYPES[value.dtype]
    if isinstance(value, list):
        return value, GGUFValueType.ARRAY
    return value, _PYTHON_TYPES[type(value)]


def _full_name(name, architecture):
    whole = name.startswith(("general.", "tokenizer.", "split.", f"{architecture}."))
    return name if whole else f"{architecture}.{name}"


def _override(entries, changes):
    return {name: value for name, value in (entries | changes).items() if value is not None}


def slots(keys, extras=()):
    """Yield (full name, numpy shape, spec entry) of each tensor that may go with these keys."""
    spec = spec_for(keys["general.architecture"])

    class Block:
        def __init__(self, layer, required=()):
            self.layer, self.required = layer, required

        def at(self, layer):
            return Block(layer)

        def __call__(self, variable):
            if isinstance(variable, Has):
                present = (*extras, *self.required, "blk.0.attn_norm.weight")
                return not variable.stored_as and variable.name in present
            if not isinstance(variable, Key | Length):
                tokens = len(keys["tokenizer.ggml.tokens"])
                return {LAYER: self.layer, LABELS: 1, CURRENT: True, VOCABULARY: tokens}.get(
                    variable, 0
                )
            key = spec.keys_by_name.get(variable.name, variable)
            stored = keys.get(key.full_name(spec.name))
            array = isinstance(stored, list | np.ndarray)
            if isinstance(variable, Length):
                return len(stored) if array else 0
            if stored is None:
                return formula(key.default).evaluate(self)
            return stored[self.layer if key in spec.by_block else 0] if array else stored

    places = [("", 0, spec.tensors)]
    for stack in spec.stacks:
        count = Block(0)(stack.count)
        places += [(f"{stack.prefix}.{layer}.", layer, stack.tensors) for layer in range(count)]
    for prefix, layer, tensors in places:
        block = Block(layer, set())
        for tensor in tensors:
            if tensor.when.evaluate(block):
                block.required |= {tensor.name} if tensor.required else set()
                shape = tuple(int(dim.evaluate(block)) for dim in reversed(tensor.dims))
                yield prefix + tensor.name, shape, tensor


def plausible(name, shape, use, random):
    """Values that keep activations finite and away from zero."""
    noise = random.standard_normal(shape, np.float32)
    if name.endswith("ssm_a"):
        return -np.exp(noise / 4)
    if name.endswith(("norm.weight", "scale")) or name.startswith("rope_"):
        return 1 + np.abs(noise) / 16
    return noise / np.float32(np.sqrt(shape[-1]) if use is Use.MATRIX else 8)


def build_tiny(name, *, sizes=None, keys=None, tensors=None, extras=(), seed=0):
    """Build the model called `name` in RECIPES.

    `sizes` changes keys before the tensors are laid out, so the model stays consistent; `keys`
    and `tensors` are applied afterwards, so they can break it. None removes an entry. The
    architecture prefix may be left out of key names. `extras` names more optional tensors.
    """
    recipe = RECIPES[name]
    extras = (*recipe.extras, *extras)

    def named(entries):
        return {_full_name(key, recipe.architecture): v for key, v in (entries or {}).items()}

    general = {"general.architecture": recipe.architecture, "general.name": "tiny"}
    model = Tiny(general | named(recipe.sizes) | VOCABULARIES[recipe.vocabulary]())
    model.keys = _override(model.keys, named(sizes))
    random = np.random.default_rng(seed)
    for full_name, shape, tensor in slots(model.keys, extras):
        if tensor.required or tensor.expected or tensor.name in extras:
            model.tensors[full_name] = plausible(full_name, shape, tensor.use, random)
    return Tiny(_override(model.keys, named(keys)), _override(model.tensors, tensors or {}))


def write_tiny(name, path, **changes):
    """Write `build_tiny(name, **changes)` to `path`, and return the path."""
    return build_tiny(name, **changes).write(path)
