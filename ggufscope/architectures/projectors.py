"""The projector types of llama.cpp (clip-impl.h), and their output widths (clip.cpp).

`clip.*.projection_dim` does not say: many files have their encoder's width there, or 0.
"""

from collections.abc import Container
from typing import NamedTuple

_IN_BOTH_BUILDS = """
    adapter cogvlm deepseekocr dots_ocr gemma3 gemma3na gemma3nv gemma4a gemma4v glm4v glma
    granite_speech hunyuanvl idefics3 internvl janus_pro kimik25 kimivl ldp ldpv2 lfm2 lfm2a
    lightonocr llama4 meralion mimovl minicpmv4_6 mlp musicflamingo nemotron_v2_vl paddleocr phi4
    pixtral qwen2.5o qwen2.5vl_merger qwen2a qwen2vl_merger qwen3a qwen3vl_merger resampler step3vl
    ultravox voxtral yasa2 youtuvl
"""
_NEW = """
    chatterbox chatterbox_spkenc cohere2v d1omni_a d1omni_v deepseek41v deepseek4v deepseekocr2
    dots3note_a dots3note_v drama3_gen exaone4_5 fish_s2_gen fish_s2_spkenc gemma4ua gemma4uv glm5v
    granite4_vision higgs_audio inkling2v kimik31 kokoro lfm3a lfm3a_gen lfm3vl ling3vl magevl
    mimo_audio minicpm_ocr_1_0 minicpmv4_7 minimax_m3 minimax_music3_gen moshi moshi_gen
    muse-glimmer muse-spark-audio nemotron_omni nemotron_transcribe parakeet pockettts_gen
    pockettts_spkenc qwen3tts_gen qwen3tts_spkenc sensenova_u1 soprano tiny_voca vibevoice_asr
    voxcpm2_gen voxcpm2_spkenc voxtral_rt yue2_gen zonos3_gen zonos3_spkenc
"""
NEW_PROJECTOR_TYPES = frozenset(_NEW.split())
"""Those that the older of the two builds lacks."""
PROJECTOR_TYPES = frozenset(_IN_BOTH_BUILDS.split()) | NEW_PROJECTOR_TYPES
RETIRED_PROJECTOR_TYPES = frozenset({"hunyuanocr"})
"""Those that only the older build has."""


class Output(NamedTuple):
    tensor: str
    """Empty if it is `projection_dim` after all."""
    axis: int


DEEPSTACK = "qwen3vl_merger"
"""Its output is that wide once, and once more for each `v.deepstack` layer."""

_VISION = {
    Output("adapter.linear.dense_4h_to_h.weight", 1): "adapter",
    Output("mm.1.bias", 0): "janus_pro",
    Output("mm.2.bias", 0): "qwen2.5o qwen2.5vl_merger qwen2vl_merger qwen3vl_merger youtuvl",
    Output("mm.2.weight", 1): (
        "dots_ocr kimik25 kimivl lfm2 lightonocr mimovl mlp paddleocr phi4 pixtral yasa2"
    ),
    Output("mm.down.weight", 1): "cogvlm glm4v minicpmv4_6",
    Output("mm.input_projection.weight", 0): "gemma3 gemma3nv",
    Output("mm.input_projection.weight", 1): "gemma4v",
    Output("mm.model.fc.weight", 1): "deepseekocr hunyuanvl idefics3 llama4 step3vl",
    Output("mm.model.mb_block.1.block.2.1.bias", 0): "ldp",
    Output("mm.model.mlp.3.weight", 1): "internvl nemotron_v2_vl",
    Output("mm.model.peg.0.bias", 0): "ldpv2",
    Output("resampler.proj.weight", 0): "resampler",
}
_AUDIO = {
    Output("", 0): "gemma4a",
    Output("a.position_embd.weight", 0): "lfm2a",
    Output("a.proj_linear.weight", 1): "granite_speech",
    Output("mm.a.fc.weight", 1): "qwen2.5o qwen2a",
    Output("mm.a.mlp.2.weight", 1): "glma musicflamingo qwen3a ultravox voxtral",
    Output("mm.a.mlp.3.weight", 1): "meralion",
}
OUTPUTS = {
    (kind, sense): output
    for sense, table in (("vision", _VISION), ("audio", _AUDIO))
    for output, kinds in table.items()
    for kind in kinds.split()
}
"""By the projector's type and its encoder."""


def output_of(kind: str, sense: str, tensors: Container[str]) -> Output | None:
    if kind == "mlp" and "mm.3.weight" in tensors:  # Yi-VL's, which has norms
        return Output("mm.3.bias", 0)
    if kind == "gemma4a" and "mm.a.input_projection.weight" in tensors:  # as newer builds do
        return Output("mm.a.input_projection.weight", 1)
    return OUTPUTS.get((kind, sense))
