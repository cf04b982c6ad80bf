"""Values of `general.architecture` that llama.cpp does not load as a language model."""

from typing import NamedTuple

from ggufscope.architectures.diffusion import ARCHITECTURES, COMFYUI


class OtherArchitecture(NamedTuple):
    description: str
    """What the file is, as a phrase."""
    remedy: str = "Try it in the program that it was made for."
    kind: str = "foreign"
    """A value of `model.model.Kind`."""


_SPEECH_AND_TEXT = {
    "bart": "a BART model",
    "dia": "a Dia text-to-speech model",
    "moonshine": "a Moonshine speech model",
    "parakeet": "a Parakeet speech model",
    "parler-tts": "a Parler text-to-speech model",
    "whisper": "a Whisper speech model",
}
_FROM_OLLAMA = "Run it in Ollama. For llama.cpp, convert the checkpoint with its own converter."

OTHER_ARCHITECTURES = {
    "clip": OtherArchitecture("a multimodal projector", kind="projector"),
    "controlvector": OtherArchitecture("a control vector", kind="control-vector"),
    "gptoss": OtherArchitecture("gpt-oss as Ollama converts it", _FROM_OLLAMA),
    "mllama": OtherArchitecture("Llama 3.2 Vision as Ollama converts it", _FROM_OLLAMA),
    "pig": OtherArchitecture(
        "an image, video or text-encoder model packed for ComfyUI's gguf node"
    ),
    "diffusion": OtherArchitecture("a diffusion model"),
    **{
        name: OtherArchitecture(f"a {name} diffusion model", f"It was made for {COMFYUI}.")
        for name in ARCHITECTURES
    },
    **{name: OtherArchitecture(description) for name, description in _SPEECH_AND_TEXT.items()},
}
