"""Tiny diffusion and speech models under their original names, and their GGUFs."""

import math

import numpy as np
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as Type
from safetensors.numpy import save_file

from tests.support.builder import File, array, blob

D = 64


def layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def stack(name, count, block):
    return {f"{name}.{n}.{part}": shape for n in range(count) for part, shape in block.items()}


def flux(double=3, single=4):
    def qk_norms(name):
        return {f"{name}.{which}_norm.scale": (32,) for which in ("query", "key")}

    shapes = layer("img_in", D, 64) | layer("txt_in", D, 96)
    for name, width in (("time_in", 256), ("vector_in", 32)):
        shapes |= layer(f"{name}.in_layer", D, width) | layer(f"{name}.out_layer", D, D)
    half = layer("mod.lin", 6 * D, D) | layer("attn.qkv", 3 * D, D) | qk_norms("attn.norm")
    half |= layer("attn.proj", D, D) | layer("mlp.0", 4 * D, D) | layer("mlp.2", D, 4 * D)
    shapes |= stack("double_blocks", double, under("img_", half) | under("txt_", half))
    block = layer("linear1", 7 * D, D) | layer("linear2", D, 5 * D) | qk_norms("norm")
    shapes |= stack("single_blocks", single, block | layer("modulation.lin", 3 * D, D))
    shapes |= layer("final_layer.linear", 64, D)
    return shapes | layer("final_layer.adaLN_modulation.1", 2 * D, D)


def wan():
    attention = {"norm_q.weight": (D,), "norm_k.weight": (D,)}
    for name in "qkvo":
        attention |= layer(name, D, D)
    block = under("self_attn.", attention) | under("cross_attn.", attention) | layer("norm3", D)
    block |= layer("ffn.0", 2 * D, D) | layer("ffn.2", D, 2 * D) | {"modulation": (1, 6, D)}
    shapes = layer("patch_embedding", D, 16, 1, 2, 2) | layer("time_projection.1", 6 * D, D)
    for name, width in (("text_embedding", 32), ("time_embedding", 256)):
        shapes |= layer(f"{name}.0", D, width) | layer(f"{name}.2", D, D)
    shapes |= stack("blocks", 3, block)
    return shapes | layer("head.head", 64, D) | {"head.modulation": (1, 2, D)}


def z_image():
    block = {"attention.qkv.weight": (3 * D, D), "attention.out.weight": (D, D)}
    block |= {"attention.q_norm.weight": (32,), "attention.k_norm.weight": (32,)}
    shapes = {"x_pad_token": (1, D), "cap_pad_token": (1, D), "cap_embedder.0.weight": (32,)}
    shapes |= layer("x_embedder", D, 64) | layer("cap_embedder.1", D, 32)
    for name, count in (("context_refiner", 2), ("noise_refiner", 2), ("layers", 3)):
        shapes |= stack(name, count, block)
    return shapes | layer("final_layer.linear", 64, D)


def sd3(depth=4):
    """The last block's text half ends at its attention."""
    half = layer("attn.qkv", 3 * D, D) | layer("attn.proj", D, D) | layer("mlp.fc1", 4 * D, D)
    half |= layer("mlp.fc2", D, 4 * D) | layer("adaLN_modulation.1", 6 * D, D)
    last = layer("attn.qkv", 3 * D, D) | layer("adaLN_modulation.1", 2 * D, D)
    shapes = {"pos_embed": (1, 16, D)} | layer("x_embedder.proj", D, 16, 2, 2)
    shapes |= layer("t_embedder.mlp.0", D, 256) | layer("context_embedder", D, 32)
    for n in range(depth):
        shapes |= under(f"joint_blocks.{n}.x_block.", half)
        shapes |= under(f"joint_blocks.{n}.context_block.", last if n == depth - 1 else half)
    return shapes | layer("final_layer.linear", 64, D)


def unet():
    """Two levels, of which the second has attention."""

    def residual(into, out):
        shapes = layer("in_layers.0", into) | layer("in_layers.2", out, into, 3, 3)
        shapes |= layer("emb_layers.1", out, 128) | layer("out_layers.0", out)
        shapes |= layer("out_layers.3", out, out, 3, 3)
        return shapes | (layer("skip_connection", out, into, 1, 1) if into != out else {})

    block = {f"attn{n}.to_{name}.weight": (D, D) for n in (1, 2) for name in "qkv"}
    block |= layer("ff.net.0.proj", 8 * D, D) | layer("ff.net.2", D, 4 * D) | layer("norm1", D)
    attention = layer("proj_in", D, D) | stack("transformer_blocks", 3, block)
    parts = {
        "input_blocks.1.0.": residual(32, 32),
        "input_blocks.2.0.": layer("op", 32, 32, 3, 3),
        "input_blocks.3.0.": residual(32, D),
        "input_blocks.3.1.": attention,
        "middle_block.0.": residual(D, D),
        "middle_block.1.": attention,
        "middle_block.2.": residual(D, D),
        "output_blocks.0.0.": residual(2 * D, D),
        "output_blocks.0.1.": attention,
        "output_blocks.1.0.": residual(D + 32, D),
        "output_blocks.1.1.": attention,
        "output_blocks.1.2.": layer("conv", D, D, 3, 3),
        "output_blocks.2.0.": residual(D + 32, 32),
        "output_blocks.3.0.": residual(D, 32),
    }
    shapes = layer("time_embed.0", 128, 32) | layer("time_embed.2", 128, 128)
    shapes |= layer("label_emb.0.0", 128, 96) | layer("input_blocks.0.0", 32, 4, 3, 3)
    for prefix, part in parts.items():
        shapes |= under(prefix, part)
    return shapes | layer("out.0", 32) | layer("out.2", 4, 32, 3, 3)


def transformer_block():
    shapes = layer("self_attn.q_proj", D, D) | {"self_attn.k_proj.weight": (D, D)}
    return shapes | layer("fc1", 2 * D, D) | layer("fc2", D, 2 * D) | layer("final_layer_norm", D)


def clip():
    shapes = {"embeddings.token_embedding.weight": (100, D)}
    return under("text_model.", shapes | stack("encoder.layers", 2, transformer_block()))


def vae():
    return layer("encoder.conv_in", 32, 3, 3, 3) | layer("decoder.conv_out", 3, 32, 3, 3)


def sdxl_checkpoint():
    shapes = under("model.diffusion_model.", unet()) | under("first_stage_model.", vae())
    return shapes | under("conditioner.embedders.0.transformer.", clip())


def whisper():
    shapes = layer("encoder.conv1", D, 8, 3) | stack("encoder.layers", 4, transformer_block())
    block = transformer_block() | layer("encoder_attn.q_proj", D, D)
    return shapes | {"decoder.embed_tokens.weight": (100, D)} | stack("decoder.layers", 3, block)


def filled(shapes, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: random.normal(0, 0.05, shape).astype(np.float32) for name, shape in shapes.items()
    }


def without(tensors, *prefixes):
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}


def converted(tensors, architecture, quant=Quant.F16):
    """A file as ComfyUI-GGUF's tools make it: a UNet's tensors are cut into rows of 256, and only
    the matrices within blocks are quantized."""
    file = File({"general.architecture": architecture} if architecture else {})
    for name, values in tensors.items():
        shape, size = values.shape, math.prod(values.shape)
        cut = len(shape) > 1 and size >= 512 and size % 256 == 0 and shape[-1] % 256
        if cut and architecture in ("sd1", "sdxl"):
            file.keys[f"comfy.gguf.orig_shape.{name}"] = array(Type.INT32, shape)
            values = values.reshape(-1, 256)
        matrix = values.ndim == 2 and name.endswith(".weight") and values.shape[1] % 32 == 0
        file.tensors[name] = blob(values, quant if matrix and "block" in name else Quant.F32)
    return file


def saved(tensors, folder, name="source.safetensors"):
    folder.mkdir(exist_ok=True)
    save_file({key: np.ascontiguousarray(values) for key, values in tensors.items()}, folder / name)
    return folder / name
