"""Where a tensor that does not belong in a model is likely to have come from."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stray:
    description: str
    remedy: str


_ORIGINS = {
    r"\.lora_[ab]$|\.lora_[AB]\.|\.base_layer\.": Stray(
        "from a LoRA adapter that was not merged",
        "Merge the adapter before converting, or convert it alone with convert_lora_to_gguf.py.",
    ),
    r"^(v|a|mm|resampler|visual|vision_tower|vision_model|audio_tower)\.": Stray(
        "from a vision or audio encoder, which Ollama packs into the model's file",
        "llama.cpp needs it in a file of its own: convert once without --mmproj, and once with.",
    ),
    r"attn_rot_embd|inv_freq|masked_bias|position_ids": Stray(
        "a buffer that the checkpoint stores and llama.cpp computes",
        "Convert the model again with a current converter, which drops it.",
    ),
    r"\.ffn_(gate|up|down)\.[0-9]+\.": Stray(
        "from an old conversion that stored each expert by itself",
        "Convert the model again with a current converter, which stacks the experts.",
    ),
    r"^mtp\.": Stray(
        "multi-token prediction weights, under the checkpoint's names",
        "Convert the model again with a current converter.",
    ),
    r"^(model|transformer|encoder|decoder|layers|h|lm_head|backbone)\.": Stray(
        "under the checkpoint's own names, which the converter did not map",
        "Map them to GGUF names (see gguf.get_tensor_name_map), or drop them.",
    ),
    r"\.(in_sum2|counts)$": Stray("from an importance matrix", "Keep it in a file of its own."),
}


def likely_stray(name: str) -> Stray | None:
    return next((origin for pattern, origin in _ORIGINS.items() if re.search(pattern, name)), None)
