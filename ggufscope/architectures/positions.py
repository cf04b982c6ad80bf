"""How each architecture encodes position, and which RoPE keys and tensors it reads."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ggufscope.architectures import keys as k
from ggufscope.architectures import spec_for
from ggufscope.architectures.caches import LAYOUTS
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, Has, choose, formula
from ggufscope.architectures.parts import PREDICTS
from ggufscope.architectures.spec import Cache, Key, Position, Spec

FACTORS = "rope_freqs.weight"
LONG_FACTORS = "rope_factors_long.weight"
SHORT_FACTORS = "rope_factors_short.weight"
FACTOR_TENSORS = (FACTORS, LONG_FACTORS, SHORT_FACTORS)
SCALING_TYPES = ("none", "linear", "yarn", "longrope")
ROTARY = (Position.NORMAL, Position.NEOX, Position.MROPE, Position.IMROPE)

BETA_FAST = k.real("rope.scaling.yarn_beta_fast", 32.0)
BETA_SLOW = k.real("rope.scaling.yarn_beta_slow", 1.0)
EXT_FACTOR = k.real("rope.scaling.yarn_ext_factor", -1.0)  # a negative one is unset
YARN_ATTN_FACTOR = k.real("rope.scaling.yarn_attn_factor", 1.0)
ALPHA = k.real("rope.scaling.alpha")
_ALIBI = k.real("attention.max_alibi_bias")
_LONGROPE = k.ROPE_SCALING.equals("longrope")
_ZERO = formula(0)


class Scaling(Enum):
    """What rope.scaling.* does to the blocks that slide."""

    SAME = auto()  # nothing sets them apart, so they have no base of their own either
    STORED = auto()  # scaled by the stored factor, even if the type is `none`
    UNSCALED = auto()  # freq_scale is 1
    PLAIN = auto()  # the common base, with no scaling, YaRN or attn_factor


@dataclass(frozen=True)
class Encoding:
    """Formulas describe one block at a time."""

    position: Position
    with_sections: Position | None = None  # when the first two sections are positive
    rotates: Formula = ALWAYS
    learned: Formula = NEVER  # a table of positions that only some files have
    alibi: Formula = _ZERO  # the largest bias
    rotates_last: bool = False  # MLA hands ggml a view of the end of each head
    dims_divisor: int = 1  # of rope.dimension_count, in full-attention blocks
    single_factors: Formula = NEVER  # whether FACTORS is applied
    paired_factors: Formula = NEVER  # whether LONG_FACTORS and SHORT_FACTORS are
    extra_keys: tuple[Key, ...] = ()  # of those above, the ones that it reads
    log_multiplier_unit: float = 0.0  # the stored value for an mscale_all_dim of 1; 0 if unread
    cancels_magnitude: bool = False  # whether any log multiplier undoes all of YaRN's magnitude
    scales_softmax: bool = False  # whether the magnitude also reaches the attention scores
    fixed: bool = False  # calls ggml_rope, so only n_dims comes from the file
    sliding_scaling: Scaling = Scaling.SAME
    sliding_base: Key = k.ROPE_BASE_SWA
    sliding_dims: Key = k.ROPE_DIMS
    sliding_factors: bool = True

    def key(self, key: Key) -> Key:
        """One of the rarely read keys, as this architecture reads it or passes over it."""
        return next((own for own in self.extra_keys if own.name == key.name), key.only_when(NEVER))


COMMON = Encoding(
    Position.NEOX, with_sections=Position.MROPE, single_factors=ALWAYS, paired_factors=ALWAYS
)
"""How to read the keys of an unknown architecture. The pairing is only a stand-in."""

_NORMAL, _NEOX = Encoding(Position.NORMAL), Encoding(Position.NEOX)
_NONE = Encoding(Position.NONE)
_LLAMA = replace(_NORMAL, single_factors=~_LONGROPE, paired_factors=_LONGROPE)
_GEMMA3 = replace(
    _NEOX, sliding_scaling=Scaling.UNSCALED, sliding_base=k.ROPE_BASE_SWA.defaulting_to(10000.0)
)
_GEMMA4 = replace(
    _GEMMA3, single_factors=ALWAYS, sliding_dims=k.ROPE_DIMS_SWA, sliding_factors=False
)
_LATENT = replace(_NORMAL, rotates_last=True, scales_softmax=True)
_SKIPS_FOURTH = ((LAYER + 1) % 4) > 0

_ENCODINGS = {
    "arctic bailingmoe chameleon chatglm command-r deepseek ernie4_5 ernie4_5-moe internlm2 llada "
    "maincoder neo-bert olmo xverse": _NORMAL,
    "bailingmoe2 bitnet codeshell dbrx dots1 dream eurobert falcon falcon-h1 gptneox grovemoe "
    "hunyuan-moe jais2 jina-bert-v3 lfm2 lfm2moe llada-moe minimax-m2 nemotron nomic-bert-moe "
    "olmoe openelm orion pangu-embedded phi2 plamo plamo2 qwen qwen3next rnd1 seed_oss stablelm "
    "starcoder2": _NEOX,
    "deci llama-embed minicpm": _LLAMA,
    "arcee": replace(_NORMAL, single_factors=ALWAYS),
    "apertus": replace(_LLAMA, position=Position.NEOX),
    "exaone": replace(_NEOX, single_factors=ALWAYS),
    "phimoe": replace(_NEOX, paired_factors=ALWAYS),
    "minicpm3": replace(_NEOX, paired_factors=ALWAYS, rotates_last=True),
    "plm": replace(_NORMAL, rotates_last=True),
    "granitemoe": replace(_LLAMA, rotates=k.ROPE_FINETUNED.defaulting_to(True)),
    "granitehybrid": replace(
        _NORMAL, rotates=k.ROPE_FINETUNED.defaulting_to(True), single_factors=ALWAYS
    ),
    "grok": replace(
        _NEOX, extra_keys=(BETA_FAST.defaulting_to(8.0), BETA_SLOW, EXT_FACTOR, YARN_ATTN_FACTOR)
    ),
    "mistral3": replace(_LLAMA, extra_keys=(BETA_FAST, BETA_SLOW), log_multiplier_unit=1.0),
    "mistral4": replace(_LATENT, log_multiplier_unit=0.1),
    "glm-dsa": _LATENT,
    "hunyuan-dense": replace(_NEOX, extra_keys=(ALPHA,)),
    "hunyuan_vl": replace(_NEOX, extra_keys=(ALPHA,), with_sections=Position.MROPE),
    "cogvlm deepseek2-ocr": replace(_NEOX, fixed=True),
    "glm4moe": replace(_NEOX, with_sections=Position.MROPE),
    "paddleocr": Encoding(Position.MROPE),
    "qwen35moe qwen3vlmoe": Encoding(Position.IMROPE),
    "gemma-embedding gemma3n mimo2 modern-bert plamo3": _GEMMA3,
    "gemma4": _GEMMA4,
    "step35": replace(_GEMMA4, dims_divisor=2, single_factors=~_LONGROPE, paired_factors=_LONGROPE),
    "smollm3": replace(_NORMAL, rotates=_SKIPS_FOURTH),
    "afmoe": replace(_NEOX, rotates=_SKIPS_FOURTH, sliding_scaling=Scaling.STORED),
    "llama4": replace(
        _NORMAL,
        rotates=choose(k.WINDOW.defaulting_to(1) > 0, _SKIPS_FOURTH, LAYER + 1 < k.BLOCKS),
        single_factors=ALWAYS,
        sliding_scaling=Scaling.STORED,
    ),
    "smallthinker": replace(
        _NEOX, rotates=k.WINDOW.equals(0) | (LAYER % 4 > 0), sliding_scaling=Scaling.STORED
    ),
    "cohere2": replace(_NORMAL, rotates=LAYOUTS["cohere2"].sliding),
    "exaone-moe": replace(
        _NEOX, rotates=LAYOUTS["exaone-moe"].sliding & ~PREDICTS, single_factors=ALWAYS
    ),
    "exaone4": replace(
        _NEOX, rotates=~k.BLOCKS.equals(64) | LAYOUTS["exaone4"].sliding, single_factors=ALWAYS
    ),
    # llama.cpp tells Baichuan 7B from 13B by the number of blocks.
    "baichuan": replace(
        _NORMAL, rotates=k.BLOCKS.equals(32), alibi=choose(k.BLOCKS.equals(40), 8, 0)
    ),
    "bloom jina-bert-v2 refact": replace(_NONE, alibi=formula(8)),
    "jais": replace(_NONE, alibi=_ALIBI),
    "mpt": replace(_NONE, alibi=_ALIBI, learned=Has("position_embd.weight")),
    "starcoder": Encoding(Position.LEARNED),
    "arwkv7 jamba kimi-linear mamba2 nemotron_h nemotron_h_moe rwkv6 rwkv6qwen2 rwkv7 "
    "wavtokenizer-dec": _NONE,
}
ENCODINGS = {name: encoding for names, encoding in _ENCODINGS.items() for name in names.split()}
"""For the architectures that have no spec."""

_BEYOND_SPEC: dict[str, dict[str, Any]] = {
    "deepseek2": {"log_multiplier_unit": 0.1, "cancels_magnitude": True, "scales_softmax": True},
    "olmo2": {"sliding_scaling": Scaling.PLAIN, "sliding_base": k.ROPE_BASE},
}


def _from_spec(spec: Spec) -> Encoding:
    asked = {tensor.name: tensor.when for tensor in spec.tensors}
    return Encoding(
        spec.position,
        with_sections=spec.position_with_sections,
        rotates=spec.rotates,
        rotates_last=spec.cache is Cache.MLA,
        single_factors=asked.get(FACTORS, NEVER),
        paired_factors=asked.get(LONG_FACTORS, NEVER),
        sliding_scaling=Scaling.STORED if spec.sliding_rope_scaled else Scaling.UNSCALED,
    )


def encoding_for(architecture: str | None) -> Encoding | None:
    if encoding := ENCODINGS.get(architecture or ""):
        return encoding
    spec = spec_for(architecture)
    return replace(_from_spec(spec), **_BEYOND_SPEC.get(spec.name, {})) if spec else None
