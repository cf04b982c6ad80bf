"""What llama.cpp's convert_hf_to_gguf.py does to each architecture's tensors, as data.

Patterns are searched for in a checkpoint's tensor names, after the renames. Every architecture
also has its experts stacked, and its names mapped by the gguf package.
"""

from dataclasses import dataclass, replace

NEVER = r"(?!)"


@dataclass(frozen=True, slots=True)
class Conversion:
    renames: tuple[tuple[str, str], ...] = (
        (r"language_model\.|text_model\.", ""),
        (r"e_score_correction_bias$", "e_score_correction.bias"),
        (r"\.experts\.down_proj$", r"\g<0>.weight"),
        # The gguf package maps this name for only some of the architectures that have it.
        (
            r"^(?:model\.)?layers\.(\d+)\.mlp\.experts\.gate_up_proj(\.weight)?$",
            r"blk.\1.ffn_gate_up_exps.weight",
        ),
    )
    dropped: tuple[tuple[str, str], ...] = (
        (r"\.(rotary_emb\.inv_freq|att(entio)?n\.(masked_)?bias)$", "a buffer, not a weight"),
        (r"visual\.|(vision|audio)[._]|projector\.|image_newline|connector\.", "for a projector"),
    )
    """With the reason."""
    transposed: str = NEVER
    permuted: str = NEVER
    """Rows are put in the order that adjacent-pair RoPE needs."""
    plus_one: str = NEVER
    trims_vocabulary: bool = False
    """Embedding rows past the tokenizer's last token are cut off."""

    def renaming(self, *more: tuple[str, str]) -> "Conversion":
        return replace(self, renames=self.renames + more)

    def dropping(self, *more: tuple[str, str]) -> "Conversion":
        return replace(self, dropped=self.dropped + more)


PLAIN = Conversion()

_LLAMA = replace(PLAIN, permuted=r"[qk]_proj\.(weight|bias)$").renaming(
    (r"^model\.(layers\.\d+)\.block_sparse_moe\.experts", r"\1.feed_forward.experts")
)
_GEMMA = replace(PLAIN, plus_one=r"norm\.weight$")
_TIED_GEMMA = _GEMMA.dropping((r"^lm_head\.weight$", "always tied to the token embedding"))
_BERT = PLAIN.renaming(
    (r"^(bert|roberta|distilbert)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^classifier\.(weight|bias)$", r"classifier.out_proj.\1"),
).dropping(
    (r"^embeddings\.position_ids$", "a buffer, not a weight"),
    (r"^pooler\.dense\.", "the pooler, which llama.cpp does not use"),
    (r"^(cls\.predictions|cls\.seq_relationship|vocab_)", "a pre-training head"),
)
_T5 = PLAIN.renaming((r"^(en|de)coder\.embed_tokens\.", "shared."))

CONVERSIONS = {
    **dict.fromkeys(("llama", "granite"), _LLAMA),
    **dict.fromkeys(("qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl"), PLAIN),
    **dict.fromkeys(("phi3", "olmo2"), PLAIN),
    **dict.fromkeys(("gemma", "gemma2"), _TIED_GEMMA),
    **dict.fromkeys(("t5", "t5encoder"), _T5),
    "gemma3": replace(_GEMMA, trims_vocabulary=True),
    "gpt2": replace(PLAIN, transposed=r"\.(c_attn|c_proj|c_fc)\.weight$"),
    "bert": _BERT,
}

# By config.json's model_type: RoBERTa numbers positions from after its padding token, and the
# converter cuts off the rows before that.
OFFSET_POSITIONS = ("roberta", "xlm-roberta")
# By model_type: what transformers assumes when config.json gives no rope_theta.
DEFAULT_ROPE_BASES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi3"), 10_000.0),
    **dict.fromkeys(("mixtral", "gemma3", "gemma3_text"), 1_000_000.0),
}
