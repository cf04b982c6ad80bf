"""Makes tiny random transformers checkpoints, and converts them with llama.cpp's converter.

Run it with the converter's Python, which has torch:

    CONVERTER/bin/python tests/support/convert_tiny.py MODELS/hf OUTPUT [NAME ...]

It writes the checkpoint OUTPUT/NAME/ and OUTPUT/NAME.gguf (F16). The converter accepts only
byte-pair tokenizers that it knows, so those are borrowed from the checkpoints in MODELS/hf.
"""

import io
import json
import random
import shutil
import string
import sys
import traceback
from pathlib import Path

DENSE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
WIDE = DENSE | {"head_dim": 32}
QWEN_MOE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_MOE = {"num_local_experts": 4, "num_experts_per_tok": 2}
DEEPSEEK = DENSE | {"num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 96}
DEEPSEEK |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 32}
DEEPSEEK |= {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
DEEPSEEK |= {"moe_intermediate_size": 32, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
DELTA_NET = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_hidden_layers": 4}
DELTA_NET |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
ENCODER = {key: value for key, value in DENSE.items() if key != "num_key_value_heads"}
T5 = {"d_model": 64, "d_kv": 32, "d_ff": 96, "num_layers": 2, "num_heads": 4, "n_positions": 256}
T5 |= {"decoder_start_token_id": 0}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE |= {"original_max_position_embeddings": 64}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 10000.0}
LONG_ROPE |= {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
SIGHT = {"depth": 1, "hidden_size": 64, "num_heads": 2}


def mrope(*sections, **more):
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": list(sections)}
    return {"rope_parameters": rope | more}


# name: (transformers class, tokenizer, configuration)
CHECKPOINTS = {
    "llama": ("LlamaForCausalLM", "spm", DENSE),
    "llama-3": ("LlamaForCausalLM", "bpe", WIDE | {"rope_parameters": LLAMA3_ROPE}),
    "llama-moe": ("MixtralForCausalLM", "spm", DENSE | LOCAL_MOE),
    "granite": ("GraniteForCausalLM", "bpe", DENSE | {"logits_scaling": 8.0}),
    "olmo2": ("Olmo2ForCausalLM", "bpe", DENSE),
    "phi3": ("Phi3ForCausalLM", "spm", DENSE | {"original_max_position_embeddings": 256}),
    "phi3-longrope": (
        "Phi3ForCausalLM",
        "spm",
        DENSE | {"original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE},
    ),
    "glm4": ("Glm4ForCausalLM", "bpe", WIDE),
    "qwen2": ("Qwen2ForCausalLM", "spm", DENSE),
    "qwen2moe": (
        "Qwen2MoeForCausalLM",
        "bpe",
        DENSE | QWEN_MOE | {"shared_expert_intermediate_size": 128},
    ),
    "qwen2vl": (
        "Qwen2VLForConditionalGeneration",
        "spm",
        {"text_config": DENSE | mrope(2, 3, 3), "vision_config": SIGHT | {"embed_dim": 32}},
    ),
    "qwen3": ("Qwen3ForCausalLM", "spm", WIDE),
    "qwen3moe": ("Qwen3MoeForCausalLM", "bpe", WIDE | QWEN_MOE),
    "qwen3vl": (
        "Qwen3VLForConditionalGeneration",
        "spm",
        {
            "text_config": WIDE | mrope(6, 5, 5, mrope_interleaved=True),
            "vision_config": SIGHT
            | {"intermediate_size": 96, "out_hidden_size": 64, "deepstack_visual_indexes": [0]},
        },
    ),
    "qwen35": (
        "Qwen3_5ForCausalLM",
        "bpe",
        WIDE | DELTA_NET | mrope(3, 3, 2, mrope_interleaved=True, partial_rotary_factor=0.5),
    ),
    "gemma": ("GemmaForCausalLM", "spm", WIDE),
    "gemma2": ("Gemma2ForCausalLM", "spm", WIDE | {"sliding_window": 32}),
    "gemma3": ("Gemma3ForCausalLM", "spm", WIDE | {"sliding_window": 32, "num_hidden_layers": 6}),
    "gpt2": (
        "GPT2LMHeadModel",
        "bpe",
        {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256},
    ),
    "gpt-oss": (
        "GptOssForCausalLM",
        "bpe",
        WIDE | LOCAL_MOE | {"sliding_window": 32, "max_position_embeddings": 131072},
    ),
    "deepseek2": ("DeepseekV3ForCausalLM", "bpe", DEEPSEEK),
    "mamba": ("MambaForCausalLM", "bpe", {"hidden_size": 64, "num_hidden_layers": 2}),
    "bert": ("BertModel", "wordpiece", ENCODER),
    "nomic-bert": ("NomicBertModel", "wordpiece", ENCODER),
    "t5": ("T5ForConditionalGeneration", "unigram", T5),
    "t5encoder": ("T5EncoderModel", "unigram", T5 | {"feed_forward_proj": "gated-gelu"}),
}
# The converter reads these models' configuration as their authors first published it.
PUBLISHED_SPELLINGS = {
    "nomic-bert": {
        "n_embd": 64,
        "n_inner": 96,
        "n_positions": 2048,
        "max_trained_positions": 2048,
        "activation_function": "swiglu",
        "causal": False,
        "qkv_proj_bias": False,
        "mlp_fc1_bias": False,
        "mlp_fc2_bias": False,
        "prenorm": False,
        "rotary_emb_base": 1000,
        "rotary_emb_fraction": 1.0,
        "rotary_emb_interleaved": False,
        "rotary_emb_scale_base": None,
    },
}
FLAGS = {"qwen35": ["--no-mtp"]}  # transformers builds no multi-token prediction block
WITH_PROJECTOR = ("qwen3vl",)
IMAGE_PROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
BORROWED = {
    "bpe": ("SmolLM2-135M-Instruct", 49152),
    "wordpiece": ("all-MiniLM-L6-v2", 30522),
    "unigram": ("t5-small", 32128),
}
TRAINED_SIZE = 384


def write_tokenizer(kind, checkpoints, folder):
    """Put a tokenizer in `folder`, and return its size."""
    if kind in BORROWED:
        name, size = BORROWED[kind]
        for pattern in ("tokenizer*.json", "spiece.model", "vocab.txt"):
            for file in (checkpoints / name).glob(pattern):
                shutil.copy(file, folder)
        return size
    import sentencepiece

    letters, model = random.Random(0), io.BytesIO()
    lines = ("".join(letters.choices(string.ascii_lowercase + "    ", k=60)) for _ in range(200))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        vocab_size=TRAINED_SIZE,
        model_type="bpe",
        byte_fallback=True,
        control_symbols=["<|endoftext|>"],  # llama.cpp looks it up in any model named phi3
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return TRAINED_SIZE


def write_checkpoint(name, checkpoints, folder):
    import torch
    import transformers

    class_name, tokenizer, options = CHECKPOINTS[name]
    text = {"vocab_size": write_tokenizer(tokenizer, checkpoints, folder)}
    if tokenizer in ("spm", "bpe"):
        text |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    if "text_config" in options:
        text = {"text_config": options["text_config"] | text}
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**(options | text)))
    with torch.no_grad():
        for parameter in model.parameters():  # norms and biases start out constant
            parameter += 0.02 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if name in WITH_PROJECTOR:
        (folder / "preprocessor_config.json").write_text(json.dumps(IMAGE_PROCESSOR))
    config = folder / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | PUBLISHED_SPELLINGS.get(name, {}))
    )


def convert(folder, target, *flags):
    import convert_hf_to_gguf

    sys.argv = ["convert", str(folder), "--outtype", "f16", "--outfile", str(target), *flags]
    convert_hf_to_gguf.main()


def main(checkpoints, output, *names):
    failed = []
    for name in names or CHECKPOINTS:
        folder = Path(output, name)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            write_checkpoint(name, Path(checkpoints), folder)
            convert(folder, Path(output, f"{name}.gguf"), *FLAGS.get(name, ()))
            if name in WITH_PROJECTOR:
                convert(folder, Path(output, f"mmproj-{name}.gguf"), "--mmproj")
        except Exception:
            traceback.print_exc()
            failed.append(name)
    return f"could not convert: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's modules must not shadow the converter's
    sys.exit(main(*sys.argv[1:]))
