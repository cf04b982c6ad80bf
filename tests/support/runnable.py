"""A small random Llama that both transformers and llama.cpp run, made without torch."""

import json

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

from tests.support.checkpoints import permute

LAYERS, WIDTH, HEADS, FEED_FORWARD = 6, 64, 4, 96
END = "<|endoftext|>"
MERGES = ["Ġ t", "h e", "Ġt he", "Ġ a", "i n", "e r", "o n", "1 2", "Ġ Ġ"]
TOKENS = [END, *bytes_to_unicode().values(), *(merge.replace(" ", "") for merge in MERGES)]
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": FEED_FORWARD,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "vocab_size": len(TOKENS),
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def weights():
    """By the checkpoint's names."""
    shapes = {"model.embed_tokens": (len(TOKENS), WIDTH), "lm_head": (len(TOKENS), WIDTH)}
    shapes["model.norm"] = (WIDTH,)
    for layer in range(LAYERS):
        block = {f"self_attn.{letter}_proj": (WIDTH, WIDTH) for letter in "qkvo"}
        block |= {f"mlp.{name}_proj": (FEED_FORWARD, WIDTH) for name in ("gate", "up")}
        block |= {"mlp.down_proj": (WIDTH, FEED_FORWARD)}
        block |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    random = np.random.default_rng(0)
    return {
        f"{name}.weight": (len(shape) == 1) + 0.12 * random.standard_normal(shape, np.float32)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, **config):
    folder.mkdir()
    save_file(weights(), folder / "model.safetensors", {"format": "pt"})
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": END, "special": True, **flags}],
        "pre_tokenizer": level | {"use_regex": True},
        "decoder": level,
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(TOKENS)}, "merges": MERGES},
    }
    named = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": END, "eos_token": END}
    files = {"config": CONFIG | config, "tokenizer": tokenizer, "tokenizer_config": named}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_gguf(path, edit=None, pre="gpt-2", add_bos=False, rope_base=10000.0):
    """Convert it to F16. `edit` may change the tensors first, by their GGUF names."""
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS), {}
    for name, values in weights().items():
        values = permute(values, HEADS) if "q_proj" in name or "k_proj" in name else values
        tensors[names.get_name(name, [".weight"])] = values
    if edit:
        edit(tensors)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONFIG["max_position_embeddings"])
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(CONFIG["rms_norm_eps"])
    writer.add_rope_freq_base(rope_base)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(TOKENS)
    writer.add_token_types([3 if token == END else 1 for token in TOKENS])
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(add_bos)
    for name, values in tensors.items():
        kind = np.float16 if values.ndim > 1 else np.float32
        writer.add_tensor(name, np.ascontiguousarray(values, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def reversed_rows(name):
    """An `edit` that breaks one tensor."""
    return lambda tensors: tensors.update({name: tensors[name][::-1]})
