"""The values of `clip.projector_type` that llama.cpp has (tools/mtmd/clip-impl.h)."""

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
