"""The families of diffusion model that ComfyUI-GGUF and stable-diffusion.cpp load.

Both go by tensor names, not by keys. A record lists those that a loader looks for, to recognize the
family or read its sizes, with the first and last layer. It names no tensor that a variant lacks.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

COMFYUI = "ComfyUI-GGUF"
SD_CPP = "stable-diffusion.cpp"
# Both build ggml with GGML_MAX_NAME = 128.
MAX_NAME_BYTES = 127
PREFIXES = ("", "model.diffusion_model.", "model.", "net.", "model.diffusion_model.net.")
"""What may stand before the names."""
DETECTED = "pig"
"""With this architecture, or none, ComfyUI-GGUF works the family out from the tensors."""

RESHAPED_ROW = 256
"""ComfyUI-GGUF's converter cuts a UNet's tensors into rows of this length, for the K-quants."""
FIVE_AXES = ("patch_embedding.weight", "img_in.proj.weight")
"""The 3-D convolutions of Wan and Hunyuan Video, which that converter sets aside."""

KEPT_UNQUANTIZED = (
    r"(img_in|txt_in|time_in|vector_in|guidance_in|final_layer|[txy]_embedder|context_embedder"
    r"|time_embed|label_emb|time_embedding|text_embedding)\."
)
"""The input and output layers, which neither runtime's own tools quantize."""
USED_AS_STORED = r"(?<!\.weight)(?<!\.bias)\Z|\.ff_i\.gate\.weight\Z"
"""Parameters outside a layer. ComfyUI-GGUF dequantizes only a layer's weight and bias."""


class Family(NamedTuple):
    title: str
    architectures: tuple[str, ...]
    """The values of `general.architecture` that ComfyUI-GGUF's converter gives it."""
    tensors: str
    """Names with spaces between. Of `a|b`, either will do."""
    axes: Mapping[str, int] = MappingProxyType({})
    """By a pattern for whole names, the number of axes, where ggml's tools lose some."""
    in_sd_cpp: bool = True

    @property
    def required(self) -> list[list[str]]:
        return [choices.split("|") for choices in self.tensors.split()]


FAMILIES = (
    # Also Flux.2, Chroma, Ovis and Hunyuan 3D 2
    Family(
        "Flux",
        ("flux",),
        "img_in.weight|img_in_patch.weight|latent_in.weight txt_in.weight|cond_in.weight "
        "double_blocks.0.img_attn.proj.weight double_blocks.0.txt_attn.qkv.weight "
        "double_blocks.0.img_attn.norm.key_norm.scale|"
        "double_blocks.0.img_attn.norm.key_norm.weight "
        "single_blocks.0.linear1.weight final_layer.linear.weight|img_in_patch.weight",
    ),
    Family(
        "Stable Diffusion 3",
        ("sd3",),
        "x_embedder.proj.weight t_embedder.mlp.0.weight context_embedder.weight pos_embed "
        "joint_blocks.0.context_block.attn.qkv.weight joint_blocks.0.x_block.attn.qkv.weight "
        "final_layer.linear.weight",
        {"pos_embed": 3},
    ),
    Family(
        "Stable Diffusion 1, 2 or XL",
        ("sdxl", "sd1"),
        "time_embed.0.weight input_blocks.0.0.weight input_blocks.1.0.in_layers.2.weight "
        "output_blocks.0.0.in_layers.2.weight out.0.weight out.2.weight",
    ),
    Family(
        "Stable Diffusion 1, 2 or XL",  # as diffusers names it
        ("sdxl", "sd1"),
        "time_embedding.linear_1.weight conv_in.weight down_blocks.0.resnets.0.conv1.weight "
        "up_blocks.0.resnets.0.conv1.weight "
        "up_blocks.0.resnets.0.time_emb_proj.weight conv_out.weight",
    ),
    Family(
        "Wan",
        ("wan",),
        "patch_embedding.weight text_embedding.2.weight time_embedding.0.weight "
        "blocks.0.self_attn.norm_q.weight blocks.0.cross_attn.norm_k.weight blocks.0.ffn.0.weight "
        "head.modulation head.head.weight",
        {r"(vace_)?patch_embedding\.weight": 5, r".*\.modulation|img_emb\.emb_pos": 3},
    ),
    # Version 2.1 has `txt_in.text_norm.weight`, and lacks several of the others.
    Family(
        "Qwen-Image",
        ("qwen_image",),
        "img_in.weight txt_norm.weight|txt_in.text_norm.weight "
        "txt_in.weight|txt_in.text_norm.weight "
        "transformer_blocks.0.img_mod.1.weight|txt_in.text_norm.weight "
        "transformer_blocks.0.txt_mod.1.weight|txt_in.text_norm.weight "
        "transformer_blocks.0.attn.to_q.weight proj_out.weight norm_out.linear.weight "
        "transformer_blocks.0.img_mlp.net.2.weight|txt_in.text_norm.weight",
    ),
    Family(
        "Lumina 2 or Z-Image",
        ("lumina2",),
        "x_embedder.weight cap_embedder.0.weight cap_embedder.1.weight "
        "context_refiner.0.attention.qkv.weight noise_refiner.0.attention.k_norm.weight "
        "layers.0.attention.qkv.weight final_layer.linear.weight|dec_net.cond_embed.weight",
        {"(x|cap)_pad_token": 2},
    ),
    Family(
        "Hunyuan Video or Image",
        ("hyvid", "flux"),
        "img_in.proj.weight txt_in.input_embedder.weight "
        "txt_in.individual_token_refiner.blocks.0.norm1.weight time_in.mlp.0.weight|"
        "time_in.in_layer.weight double_blocks.0.img_attn_proj.weight|"
        "double_blocks.0.img_attn.proj.weight final_layer.linear.weight",
        in_sd_cpp=False,
    ),
    Family(
        "LTX-Video",
        ("ltxv",),
        "patchify_proj.weight adaln_single.emb.timestep_embedder.linear_1.bias "
        "transformer_blocks.0.attn1.q_norm.weight transformer_blocks.0.attn2.to_k.weight "
        "transformer_blocks.0.attn1.k_norm.weight transformer_blocks.0.attn2.q_norm.weight "
        "scale_shift_table proj_out.weight",
        in_sd_cpp=False,
    ),
    Family(
        "AuraFlow",
        ("aura",),
        "init_x_linear.weight cond_seq_linear.weight positional_encoding register_tokens "
        "double_layers.0.attn.w1q.weight final_linear.weight",
        {"positional_encoding|register_tokens": 3},
        in_sd_cpp=False,
    ),
    Family(
        "HiDream",
        ("hidream",),
        "x_embedder.proj.weight caption_projection.0.linear.weight "
        "double_stream_blocks.0.block.ff_i.shared_experts.w3.weight "
        "single_stream_blocks.0.block.attn1.to_q.weight final_layer.linear.weight",
        in_sd_cpp=False,
    ),
    Family(
        "Cosmos Predict 2 or Anima",
        ("cosmos",),
        "x_embedder.proj.1.weight blocks.0.mlp.layer1.weight blocks.0.self_attn.q_proj.weight "
        "blocks.0.adaln_modulation_cross_attn.1.weight final_layer.linear.weight",
    ),
)

ARCHITECTURES = sorted({name for family in FAMILIES for name in family.architectures})
"""Those that ComfyUI-GGUF takes for a diffusion model. stable-diffusion.cpp reads no key."""
