"""Saves tiny diffusers and transformers models in a folder. Run by a Python that has both."""

import sys
from pathlib import Path

import diffusers
import torch
import transformers
from diffusers.loaders import single_file_utils
from safetensors.torch import load_file

HEADS = {"num_attention_heads": 2, "attention_head_dim": 32, "num_layers": 3}
SEQUENCES = {"d_model": 64, "vocab_size": 128, "pad_token_id": 0, "decoder_start_token_id": 1}
for half in ("encoder", "decoder"):
    SEQUENCES |= {f"{half}_layers": 3, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 128}


def models():
    torch.manual_seed(0)
    widths = {"joint_attention_dim": 96, "pooled_projection_dim": 32}
    yield (
        "flux",
        diffusers.FluxTransformer2DModel(
            **HEADS, **widths, num_single_layers=4, axes_dims_rope=(8, 12, 12)
        ),
    )
    yield (
        "sd3",
        diffusers.SD3Transformer2DModel(
            **HEADS, **widths, caption_projection_dim=64, pos_embed_max_size=8, sample_size=8
        ),
    )
    yield "wan", diffusers.WanTransformer3DModel(**HEADS, text_dim=32, ffn_dim=128)
    yield (
        "qwen_image",
        diffusers.QwenImageTransformer2DModel(
            **HEADS, joint_attention_dim=96, axes_dims_rope=(8, 12, 12)
        ),
    )
    yield (
        "unet",
        diffusers.UNet2DConditionModel(
            block_out_channels=(32, 64, 64),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            transformer_layers_per_block=(1, 2, 3),
            cross_attention_dim=32,
        ),
    )
    yield (
        "whisper",
        transformers.WhisperForConditionalGeneration(
            transformers.WhisperConfig(**SEQUENCES, bos_token_id=1, eos_token_id=2)
        ),
    )
    yield "bart", transformers.BartForConditionalGeneration(transformers.BartConfig(**SEQUENCES))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    made = dict(models())
    for name, model in made.items():
        model.save_pretrained(folder / name)
    original = load_file(folder / "original-wan")
    made["wan"].load_state_dict(single_file_utils.convert_wan_transformer_to_diffusers(original))
