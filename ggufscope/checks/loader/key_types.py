"""The keys outside the hyperparameters that llama.cpp reads, and the types that it needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from gguf import GGUFValueType as Type
from gguf import Keys

from ggufscope.architectures.tokenizers import (
    FLAGS,
    SPECIAL_ROLES,
)
from ggufscope.formats.header import Field, type_name
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import tokenizer_kind

_NUMBERS = tuple(kind for kind in Type if kind not in (Type.STRING, Type.ARRAY))


@dataclass(frozen=True, slots=True)
class KeyType:
    """A key, by its full name, and its type."""

    key: str
    type: Type
    array: bool = False
    required: bool = False
    read: bool = True
    """Whether llama.cpp looks at the key in this file."""
    also: tuple[Type, ...] = ()
    """Item types that are just as good."""
    misread: tuple[Type, ...] = ()
    """Item types that llama.cpp takes for the right one without a complaint."""
    takes_one: bool = False
    """Whether llama.cpp likewise takes one number for the array."""

    def accepts(self, field: Field, *more: Type) -> bool:
        is_array = field.items is not None
        return is_array == self.array and field.types[-1] in (self.type, *self.also, *more)

    def fatal(self, field: Field) -> bool:
        is_misread = self.takes_one and field.type in (self.type, *self.misread)
        return self.read and not (is_misread or self.accepts(field, *self.misread))

    def problem(self, field: Field) -> str:
        needed = ("an array of " if self.array else "") + type_name(self.type)
        return f"{self.key} is {field.type_text}, not {needed}"


def model_keys(model: Model) -> Iterator[KeyType]:
    """The general and tokenizer keys of a model or a vocabulary."""
    names, kind = Keys.Tokenizer, tokenizer_kind(model)
    yield KeyType(Keys.General.ARCHITECTURE, Type.STRING, required=True)
    yield KeyType(Keys.General.NAME, Type.STRING)
    yield KeyType(Keys.General.FILE_TYPE, Type.UINT32)
    yield KeyType(names.MODEL, Type.STRING, required=True)
    yield KeyType(names.PRE, Type.STRING)
    yield KeyType(names.TOKEN_TYPE_COUNT, Type.UINT32)
    yield KeyType(names.CHAT_TEMPLATE, Type.STRING, read=False)
    if kind and not kind.has_tokens:
        sized = "token_embd.weight" in model.tensors_by_name
        yield KeyType(
            Keys.LLM.VOCAB_SIZE.format(arch=model.architecture), Type.UINT32, required=sized
        )
        return
    yield KeyType(names.LIST, Type.STRING, array=True, required=True)
    yield KeyType(names.SCORES, Type.FLOAT32, array=True, misread=(Type.INT32,))
    yield KeyType(names.TOKEN_TYPE, Type.INT32, array=True)
    yield KeyType(names.MERGES, Type.STRING, array=True, read=bool(kind and kind.merges))
    charsmap = bool(kind and kind.charsmap)
    yield KeyType(names.PRECOMPILED_CHARSMAP, Type.UINT8, True, read=charsmap, also=(Type.INT8,))
    for role in SPECIAL_ROLES:
        yield KeyType(f"tokenizer.ggml.{role}_token_id", Type.UINT32)
    for flag in FLAGS:
        yield KeyType(f"tokenizer.ggml.{flag}", Type.BOOL)


def adapter_keys(model: Model) -> Iterator[KeyType]:
    for key in (Keys.General.TYPE, Keys.General.ARCHITECTURE, Keys.Adapter.TYPE):
        yield KeyType(key, Type.STRING, required=True)
    yield KeyType(Keys.Adapter.LORA_ALPHA, Type.FLOAT32)
    yield KeyType(Keys.Adapter.ALORA_INVOCATION_TOKENS, Type.UINT32, array=True)


def imatrix_keys(model: Model) -> Iterator[KeyType]:
    yield KeyType(Keys.IMatrix.DATASETS, Type.STRING, array=True, required=True)
    yield KeyType(Keys.IMatrix.CHUNK_COUNT, Type.UINT32, required=True)
    yield KeyType(Keys.IMatrix.CHUNK_SIZE, Type.UINT32, required=True)


def encoders(model: Model) -> list[str]:
    """Which of `vision` and `audio` a projector says that it has."""
    flags = {sense: model.fields.get(f"clip.has_{sense}_encoder") for sense in ("vision", "audio")}
    return [sense for sense, flag in flags.items() if flag and flag.items is None and flag.value]


def projector_type_key(model: Model, sense: str) -> str:
    own = f"clip.{sense}.projector_type"
    is_read = own in model.fields and not model.string("clip.projector_type")
    return own if is_read else "clip.projector_type"


def projector_types(model: Model) -> dict[str, str]:
    """The type of each of a projector's encoders, by its key."""
    keys = (projector_type_key(model, sense) for sense in encoders(model))
    return {key: name for key in keys if (name := model.string(key)) is not None}


def projector_keys(model: Model) -> Iterator[KeyType]:
    """As tools/mtmd/clip.cpp reads them for every type of projector."""
    for flag in ("has_vision_encoder", "has_audio_encoder", "use_gelu", "use_silu"):
        yield KeyType(f"clip.{flag}", Type.BOOL)
    for sense in encoders(model):
        yield KeyType(projector_type_key(model, sense), Type.STRING, required=True)
        counts = ["embedding_length", "feed_forward_length", "block_count", "projection_dim"]
        counts += ["image_size", "patch_size"] if sense == "vision" else ["num_mel_bins"]
        for name in (*counts, "attention.head_count"):
            yield KeyType(f"clip.{sense}.{name}", Type.UINT32, required=True)
        yield KeyType(f"clip.{sense}.attention.layer_norm_epsilon", Type.FLOAT32, required=True)
        for name in ("image_mean", "image_std") if sense == "vision" else ():
            key = f"clip.vision.{name}"
            yield KeyType(key, Type.FLOAT32, True, True, misread=_NUMBERS, takes_one=True)
