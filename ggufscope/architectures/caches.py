"""What each block of each architecture keeps between tokens, and which blocks slide."""

from dataclasses import dataclass, replace

from ggufscope.architectures import keys as k
from ggufscope.architectures import spec_for
from ggufscope.architectures.formula import ALWAYS, LAYER, NEVER, Formula, choose, formula
from ggufscope.architectures.parts import PREDICTS
from ggufscope.architectures.spec import Cache, Form, Key, Spec


def _convolution(channels: Formula) -> Formula:
    return choose(k.SSM_KERNEL > 0, k.SSM_KERNEL - 1, 0) * channels


# The float32 values in one block's recurrent state, for one sequence.
_MAMBA = _convolution(k.SSM_INNER) + k.SSM_STATE * k.SSM_INNER
_MAMBA2 = _MAMBA + _convolution(2 * k.SSM_GROUPS * k.SSM_STATE)
_RWKV = k.WIDTH * (Key("token_shift_count", default=2) + Key("wkv.head_size", required=True))
_SHORT_CONVOLUTION = k.WIDTH * (Key("shortconv.l_cache", required=True) - 1)
_KDA_HEAD = Key("kda.head_dim", required=True)
_KDA = _convolution(3 * k.HEADS * _KDA_HEAD) + k.HEADS * _KDA_HEAD * _KDA_HEAD

_LATENT = (k.KEY_LENGTH_MLA > 0) & (k.VALUE_LENGTH_MLA > 0)
_HEADLESS = k.KV_HEADS.equals(0)


@dataclass(frozen=True)
class Layout:
    """Formulas describe one block at a time, and a per-layer key stands for that block's value."""

    cached: bool = True  # otherwise the model reads its whole input at once
    attends: Formula = ALWAYS
    sliding: Formula = NEVER
    window: Formula = k.WINDOW
    latent: Formula = NEVER  # MLA: the values are a part of the keys, and take no room
    recurrent: Formula = NEVER
    state: Formula = _MAMBA2
    predicts: Formula = NEVER  # a multi-token prediction block, which is not run
    borrows: Formula = NEVER  # reads an earlier block's keys and values
    quantizable: bool = True  # a quantized V cache needs flash attention
    note: str = ""


def _from_spec(spec: Spec) -> Layout:
    return Layout(
        cached=spec.cache is not Cache.NONE,
        attends=~spec.recurrent,
        sliding=spec.sliding,
        latent=_LATENT if spec.cache is Cache.MLA else NEVER,
        recurrent=spec.recurrent,
        state=_MAMBA2 if k.SSM_GROUPS.name in spec.keys_by_name else _MAMBA,
        predicts=spec.predicts,
        note=_ENCODER_OUTPUT if spec.cache is Cache.ENCODER_DECODER else "",
    )


def _periodic(period: int, *, full_first: bool = False) -> Formula:
    """Every block slides but one of each period."""
    stored = k.WINDOW_PERIOD.defaulting_to(period)
    return stored.equals(0) | ~stored.divides(LAYER if full_first else LAYER + 1)


def _hybrid(recurrent: Formula, state: Formula) -> Layout:
    return Layout(attends=~recurrent, recurrent=recurrent, state=state)


_ENCODER_OUTPUT = "The cache is the decoder's. Cross-attention keeps no keys or values."
_WINDOWED = k.WINDOW > 0
_NEEDED_WINDOW = k.WINDOW.needed()
_FLAGGED = Layout(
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
    "stablelm starcoder starcoder2 xverse": Layout(),
    "grok": Layout(quantizable=False),
    "t5encoder": Layout(note="llama.cpp allocates this cache, although an encoder never uses it."),
    "bailingmoe2 glm4moe": Layout(predicts=PREDICTS),
    "dream eurobert jina-bert-v2 jina-bert-v3 llada llada-moe neo-bert nomic-bert-moe rnd1 "
    "wavtokenizer-dec": Layout(cached=False),
    "gemma-embedding": Layout(cached=False, sliding=_periodic(6)),
    "modern-bert": Layout(cached=False, sliding=_WINDOWED & _periodic(3, full_first=True)),
    "afmoe": Layout(sliding=_WINDOWED & _periodic(4)),
    # EXAONE's prediction blocks are never run, and get a cache all the same.
    "cohere2 exaone-moe": Layout(sliding=_periodic(4), window=_NEEDED_WINDOW),
    # llama.cpp knows the one EXAONE 4 that slides by its size.
    "exaone4": Layout(
        sliding=k.BLOCKS.equals(64) & _periodic(4), window=k.WINDOW.defaulting_to(4096)
    ),
    "gemma3n": Layout(sliding=_periodic(5), window=_NEEDED_WINDOW, borrows=LAYER >= 20),
    "gemma4": replace(
        _FLAGGED, borrows=k.BLOCKS - Key("attention.shared_kv_layers", default=0) <= LAYER
    ),
    # For these two the stored window is only a switch.
    "llama4": Layout(sliding=(k.WINDOW.defaulting_to(1) > 0) & _periodic(4), window=formula(8192)),
    "smallthinker": Layout(sliding=_WINDOWED & _periodic(4, full_first=True), window=formula(4096)),
    "mimo2": replace(_FLAGGED, predicts=PREDICTS),
    "plamo3": Layout(sliding=_WINDOWED & _periodic(8)),
    "step35": _FLAGGED,
    "mistral4": Layout(latent=_LATENT),
    "glm-dsa": Layout(latent=_LATENT, predicts=PREDICTS),
    "mamba2": _hybrid(ALWAYS, _MAMBA2),
    "arwkv7 rwkv6 rwkv6qwen2 rwkv7": _hybrid(ALWAYS, _RWKV),
    "falcon-h1": Layout(recurrent=ALWAYS),
    "granitehybrid plamo2": _hybrid(_HEADLESS, _MAMBA2),
    "jamba": _hybrid(_HEADLESS, _MAMBA),
    "kimi-linear": replace(_hybrid(_HEADLESS, _KDA), latent=_LATENT),
    "lfm2": replace(_LFM2, sliding=_WINDOWED & ~_HEADLESS),
    "lfm2moe": _LFM2,
    "nemotron_h nemotron_h_moe": Layout(
        attends=~_HEADLESS & k.FEED_FORWARD.equals(0),
        recurrent=_HEADLESS & k.FEED_FORWARD.equals(0),
    ),
    "qwen3next": _hybrid(_DELTA_NET, _MAMBA2),
    "qwen35moe": replace(_hybrid(~PREDICTS & _DELTA_NET, _MAMBA2), predicts=PREDICTS),
}
LAYOUTS = {name: layout for names, layout in _LAYOUTS.items() for name in names.split()}
"""For the architectures that have no spec, or whose cache is not what their spec implies."""


def layout_for(architecture: str | None) -> Layout | None:
    spec = spec_for(architecture)
    return LAYOUTS.get(architecture or "") or (_from_spec(spec) if spec else None)
