"""Records that have no tensors yet. One in `families/` takes the place of its namesake here."""

from dataclasses import dataclass, replace

from ggufscope.architectures import caches, constraints, parts
from ggufscope.architectures import keys as k
from ggufscope.architectures.caches import Caching
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, Has, choose, formula
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.parts import PREDICTS
from ggufscope.architectures.positions import (
    ALIBI_BIAS,
    ALPHA,
    BETA_FAST,
    BETA_SLOW,
    EXT_FACTOR,
    YARN_ATTN_FACTOR,
    Position,
    Positioning,
    Scaling,
)
from ggufscope.architectures.spec import Spec

_LONGROPE = k.ROPE_SCALING.equals("longrope")


@dataclass(frozen=True)
class _Encoding(Positioning):
    single_factors: Formula = NEVER
    paired_factors: Formula = NEVER


_RWKV = k.WIDTH * (Key("token_shift_count", default=2) + Key("wkv.head_size", required=True))
_SHORT_CONVOLUTION = k.WIDTH * (Key("shortconv.l_cache", required=True) - 1)
_KDA_HEAD = Key("kda.head_dim", required=True)
_KDA = caches.convolution(3 * k.HEADS * _KDA_HEAD) + k.HEADS * _KDA_HEAD * _KDA_HEAD

_LATENT = (k.KEY_LENGTH_MLA > 0) & (k.VALUE_LENGTH_MLA > 0)
_HEADLESS = k.KV_HEADS.equals(0)


def _periodic(period: int, *, full_first: bool = False) -> Formula:
    """Every block slides but one of each period."""
    stored = k.WINDOW_PERIOD.defaulting_to(period)
    return stored.equals(0) | ~stored.divides(LAYER if full_first else LAYER + 1)


def _hybrid(recurrent: Formula, state: Formula) -> Caching:
    return Caching(attends=~recurrent, recurrent=recurrent, state=state)


_ENCODER_OUTPUT = "The cache is the decoder's. Cross-attention keeps no keys or values."
_WINDOWED = k.WINDOW > 0
_NEEDED_WINDOW = k.WINDOW.needed()
_FLAGGED = Caching(
    sliding=Key(k.WINDOW_PERIOD.name, required=True, form=Form.PER_LAYER) > 0,
    window=_NEEDED_WINDOW,
)
_DELTA_NET = ~k.ATTENTION_INTERVAL.divides(LAYER + 1)
_LFM2 = _hybrid(_HEADLESS, _SHORT_CONVOLUTION)

_LAYOUTS = {
    "apertus arcee arctic baichuan bailingmoe bitnet bloom chameleon chatglm codeshell cogvlm "
    "command-r dbrx deci deepseek deepseek2-ocr dots1 ernie4_5 ernie4_5-moe exaone falcon gptneox "
    "granitemoe grovemoe hunyuan-dense hunyuan-moe hunyuan_vl internlm2 jais jais2 llama-embed "
    "maincoder minicpm minicpm3 minimax-m2 mistral3 mpt nemotron olmo olmoe openelm orion "
    "paddleocr pangu-embedded phi2 phimoe plamo plm qwen qwen3vlmoe refact seed_oss smollm3 "
    "stablelm starcoder starcoder2 xverse": Caching(),
    "grok": Caching(quantizable=False),
    "t5encoder": Caching(note="llama.cpp allocates this cache, although an encoder never uses it."),
    "bailingmoe2 glm4moe": Caching(predicts=PREDICTS),
    "dream eurobert jina-bert-v2 jina-bert-v3 llada llada-moe neo-bert nomic-bert-moe rnd1 "
    "wavtokenizer-dec": Caching(cached=False),
    "gemma-embedding": Caching(cached=False, sliding=_periodic(6)),
    "modern-bert": Caching(cached=False, sliding=_WINDOWED & _periodic(3, full_first=True)),
    "afmoe": Caching(sliding=_WINDOWED & _periodic(4)),
    # EXAONE's prediction blocks are never run, and get a cache all the same.
    "cohere2 exaone-moe": Caching(sliding=_periodic(4), window=_NEEDED_WINDOW),
    # llama.cpp knows the one EXAONE 4 that slides by its size.
    "exaone4": Caching(
        sliding=k.BLOCKS.equals(64) & _periodic(4), window=k.WINDOW.defaulting_to(4096)
    ),
    "gemma3n": Caching(sliding=_periodic(5), window=_NEEDED_WINDOW, borrows=LAYER >= 20),
    "gemma4": replace(
        _FLAGGED, borrows=k.BLOCKS - Key("attention.shared_kv_layers", default=0) <= LAYER
    ),
    # For these two the stored window is only a switch.
    "llama4": Caching(sliding=(k.WINDOW.defaulting_to(1) > 0) & _periodic(4), window=formula(8192)),
    "smallthinker": Caching(
        sliding=_WINDOWED & _periodic(4, full_first=True), window=formula(4096)
    ),
    "mimo2": replace(_FLAGGED, predicts=PREDICTS),
    "plamo3": Caching(sliding=_WINDOWED & _periodic(8)),
    "step35": _FLAGGED,
    "mistral4": Caching(latent=_LATENT),
    "glm-dsa": Caching(latent=_LATENT, predicts=PREDICTS),
    "mamba2": _hybrid(ALWAYS, caches.MAMBA2_STATE),
    "arwkv7 rwkv6 rwkv6qwen2 rwkv7": _hybrid(ALWAYS, _RWKV),
    "falcon-h1": Caching(recurrent=ALWAYS, state=caches.MAMBA2_STATE),
    "granitehybrid plamo2": _hybrid(_HEADLESS, caches.MAMBA2_STATE),
    "jamba": _hybrid(_HEADLESS, caches.MAMBA_STATE),
    "kimi-linear": replace(_hybrid(_HEADLESS, _KDA), latent=_LATENT),
    "lfm2": replace(_LFM2, sliding=_WINDOWED & ~_HEADLESS),
    "lfm2moe": _LFM2,
    "nemotron_h nemotron_h_moe": Caching(
        attends=~_HEADLESS & k.FEED_FORWARD.equals(0),
        recurrent=_HEADLESS & k.FEED_FORWARD.equals(0),
        state=caches.MAMBA2_STATE,
    ),
    "qwen3next": _hybrid(_DELTA_NET, caches.MAMBA2_STATE),
    "qwen35moe": replace(_hybrid(~PREDICTS & _DELTA_NET, caches.MAMBA2_STATE), predicts=PREDICTS),
}
LAYOUTS = {name: layout for names, layout in _LAYOUTS.items() for name in names.split()}

_NORMAL, _NEOX = _Encoding(Position.NORMAL), _Encoding(Position.NEOX)
_NONE = _Encoding(Position.NONE)
_LLAMA = replace(_NORMAL, single_factors=~_LONGROPE, paired_factors=_LONGROPE)
_GEMMA3 = replace(
    _NEOX, sliding_scaling=Scaling.UNSCALED, sliding_base=k.ROPE_BASE_SWA.defaulting_to(10000.0)
)
_GEMMA4 = replace(
    _GEMMA3, single_factors=ALWAYS, sliding_dims=k.ROPE_DIMS_SWA, sliding_factors=False
)
_ROTATES_LAST = replace(_NORMAL, rotates_last=True, scales_softmax=True)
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
    "apertus": replace(_LLAMA, scheme=Position.NEOX),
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
    "mistral4": replace(_ROTATES_LAST, log_multiplier_unit=0.1),
    "glm-dsa": _ROTATES_LAST,
    "hunyuan-dense": replace(_NEOX, extra_keys=(ALPHA,)),
    "hunyuan_vl": replace(_NEOX, extra_keys=(ALPHA,), with_sections=Position.MROPE),
    "cogvlm deepseek2-ocr": replace(_NEOX, fixed=True),
    "glm4moe": replace(_NEOX, with_sections=Position.MROPE),
    "paddleocr": _Encoding(Position.MROPE),
    "qwen35moe qwen3vlmoe": _Encoding(Position.IMROPE),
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
    "jais": replace(_NONE, alibi=ALIBI_BIAS),
    "mpt": replace(_NONE, alibi=ALIBI_BIAS, learned=Has("position_embd.weight")),
    "starcoder": _Encoding(Position.LEARNED),
    "arwkv7 jamba kimi-linear mamba2 nemotron_h nemotron_h_moe rwkv6 rwkv6qwen2 rwkv7 "
    "wavtokenizer-dec": _NONE,
}
ENCODINGS = {name: encoding for names, encoding in _ENCODINGS.items() for name in names.split()}

_LAYER_NORM = [
    "bloom",
    "codeshell",
    "cohere2",
    "command-r",
    "falcon",
    "gptneox",
    "jais",
    "jais2",
    "jina-bert-v2",
    "jina-bert-v3",
    "modern-bert",
    "mpt",
    "nemotron",
    "nomic-bert-moe",
    "olmo",
    "orion",
    "phi2",
    "stablelm",
    "starcoder",
    "starcoder2",
    "wavtokenizer-dec",
]
_RMS_NORM = [
    "afmoe",
    "apertus",
    "arcee",
    "arctic",
    "baichuan",
    "bailingmoe",
    "bailingmoe2",
    "bitnet",
    "chameleon",
    "chatglm",
    "cogvlm",
    "deci",
    "deepseek",
    "deepseek2-ocr",
    "dots1",
    "dream",
    "ernie4_5",
    "eurobert",
    "exaone",
    "exaone-moe",
    "exaone4",
    "falcon-h1",
    "gemma-embedding",
    "gemma3n",
    "gemma4",
    "glm-dsa",
    "glm4moe",
    "granitehybrid",
    "granitemoe",
    "grok",
    "grovemoe",
    "hunyuan-moe",
    "hunyuan_vl",
    "internlm2",
    "jamba",
    "kimi-linear",
    "lfm2",
    "lfm2moe",
    "llada",
    "llada-moe",
    "llama4",
    "maincoder",
    "mamba2",
    "mimo2",
    "minicpm",
    "minicpm3",
    "minimax-m2",
    "mistral3",
    "nemotron_h",
    "neo-bert",
    "olmoe",
    "openelm",
    "phimoe",
    "plamo",
    "plamo2",
    "plamo3",
    "plm",
    "qwen",
    "qwen35moe",
    "qwen3next",
    "qwen3vlmoe",
    "refact",
    "rnd1",
    "seed_oss",
    "smallthinker",
    "smollm3",
    "step35",
    "xverse",
]


def _record(name: str, position: _Encoding) -> Spec:
    epsilons = [k.RMS_EPSILON] * (name in _RMS_NORM) + [k.EPSILON] * (name in _LAYER_NORM)
    relations = [*constraints.COMMON_CONSTRAINTS, replace(constraints.ROTATION_FITS, advisory=True)]
    factors = parts.optional(parts.values("rope_freqs.weight", k.ROPE_DIMS // 2))
    return Spec(
        name=name,
        keys=(*k.COMMON_KEYS, *epsilons),
        tensors=parts.group(
            parts.when(position.single_factors, factors),
            parts.when(position.paired_factors, parts.LONG_ROPE_FACTORS),
        ),
        stacks=(),
        constraints=(*relations, *(c for key in epsilons for c in constraints.epsilon(key))),
        position=position,
        cache=LAYOUTS[name],
    )


SPECS = {name: _record(name, position) for name, position in ENCODINGS.items()}
