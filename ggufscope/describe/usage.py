"""What a model is for, and the llama.cpp command that runs it.

A command is a list of words. `render.escape.shell_command` makes a line of it.
"""

import re
from collections.abc import Sequence
from enum import StrEnum
from urllib.parse import quote

from gguf import PoolingType

from ggufscope.architectures import keys as k
from ggufscope.architectures.constraints import KNOWN_POOLING
from ggufscope.architectures.spec import Spec
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Kind, Model
from ggufscope.model.tokenizer import chat_templates
from ggufscope.sources.base import Source
from ggufscope.sources.names import display_name, may_be_on_hub, scheme

PLACEHOLDER = "MODEL.gguf"
"""Stands in a command for a file that the user must name."""
_PROMPT = ("-p", "Once upon a time")

# A tag that is left open runs to the end, which keeps the search linear.
_TAG = re.compile(r"(?s)\{#.*?(?:#\}|\Z)|\{[{%].*?(?:[%}]\}|\Z)")
_STRING = re.compile(r"""(?s)'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?""")
_SYSTEM = re.compile(r"""['"]system['"]""")
_IS_SYSTEM = re.compile(r"""==\s*['"]system['"][\s)-]*%\}""")
_THINKING = re.compile(r"<think>|\[THINK\]|enable_thinking|reasoning_(?:content|effort)")


class Purpose(StrEnum):
    CHAT = "chat"
    BASE = "base"
    ENCODER_DECODER = "encoder-decoder"
    EMBEDDING = "embedding"
    RERANKER = "reranker"
    CLASSIFIER = "classifier"
    DIFFUSION = "text-diffusion"
    DRAFT = "draft"
    VOCODER = "vocoder"
    PROJECTOR = "projector"
    ADAPTER = "adapter"
    CONTROL_VECTOR = "control-vector"
    IMATRIX = "imatrix"
    VOCABULARY = "vocabulary"
    OTHER_RUNTIME = "other-runtime"
    UNKNOWN = "unknown"


def purpose_of(model: Model) -> Purpose:
    if model.kind is not Kind.MODEL:
        others = {Kind.FOREIGN: Purpose.OTHER_RUNTIME, Kind.HEADLESS: Purpose.UNKNOWN}
        return others.get(model.kind) or Purpose(model.kind.value)
    hparams = Hyperparameters(model)
    pooling, scores = _pooling(hparams), model.tensors_by_name.get("cls.output.weight")
    if pooling == PoolingType.RANK:
        return Purpose.RERANKER
    special = hparams.spec and _purpose_of_architecture(hparams.spec)
    if scores and special is not Purpose.UNKNOWN:
        return Purpose.CLASSIFIER if scores.dims[1:2] > (1,) else Purpose.RERANKER
    if pooling:
        return Purpose.EMBEDDING
    if special:
        return special
    if hparams[k.CAUSAL].value is False:
        return Purpose.EMBEDDING
    has_template = chat_templates(model) or model.source.has_outside_template
    return Purpose.CHAT if has_template else Purpose.BASE


def _pooling(hparams: Hyperparameters) -> int:
    """0 if the file names no way to pool."""
    stored = hparams.integer(k.POOLING_TYPE) or 0
    return stored if stored <= PoolingType.RANK else 0


def _purpose_of_architecture(spec: Spec) -> Purpose | None:
    """None for a decoder that writes text a token at a time."""
    stacks = {stack.prefix for stack in spec.stacks}
    if {"enc.blk", "dec.blk"} <= stacks:
        return Purpose.ENCODER_DECODER
    if "posnet" in stacks:
        return Purpose.VOCODER
    if "target_layers" in spec.keys_by_name:
        return Purpose.DRAFT
    # Among the newer encoders are parts of speech models, which their records do not tell apart.
    if spec.refusal or (spec.new and not spec.cache.cached):
        return Purpose.UNKNOWN
    if not spec.cache.cached:
        return Purpose.EMBEDDING if KNOWN_POOLING in spec.constraints else Purpose.DIFFUSION
    return None if spec.cache.used else Purpose.EMBEDDING


def template_features(template: str) -> list[str]:
    """Which of `system`, `tools` and `thinking` a chat template's source provides for.

    It goes by the words in the tags, since loading a parser would slow the overview down.
    """
    tags = [tag for tag in _TAG.findall(template) if not tag.startswith("{#")]
    following = [*tags[1:], ""] if tags else []
    refuses = any(
        _IS_SYSTEM.search(tag) and "raise_exception" in after
        for tag, after in zip(tags, following, strict=True)
    )
    writes_any_role = any(
        tag.startswith("{{") and re.search(r"""[.'"]role\b""", tag) for tag in tags
    )
    found = {
        "system": not refuses and (writes_any_role or any(map(_SYSTEM.search, tags))),
        "tools": any(re.search(r"\btools\b", _STRING.sub("", tag)) for tag in tags),
        "thinking": _THINKING.search(template),
    }
    return [name for name, present in found.items() if present]


def hub_arguments(repo: str, path: str) -> list[str]:
    """The words that make llama.cpp fetch a file from the Hub, and any projector beside it."""
    return ["-hf", repo, "-hff", path]


def model_arguments(source: Source) -> list[str]:
    """The words that give llama.cpp this file as its model. For a set, pass the first shard."""
    if not may_be_on_hub(source.name):
        return ["-mu", source.name] if source.remote else ["-m", local_path(source)]
    # Only a name on the Hub pays for loading its library.
    from huggingface_hub import constants

    from ggufscope.sources.hub_names import parse_hub_name

    if not (place := parse_hub_name(source.name)):
        return ["-mu", source.name]
    if place.kind == "model" and place.revision in (None, "main"):
        return hub_arguments(place.repo, place.path)
    repo = f"{display_name(constants.ENDPOINT)}/{place.prefix}{place.repo}"
    return ["-mu", f"{repo}/resolve/{quote(place.revision or 'main', safe='')}/{quote(place.path)}"]


def local_path(source: Source) -> str:
    """The file's path as it was typed. A pipe or a remote file has only its name to show."""
    if source.sequential:
        return PLACEHOLDER
    if source.path is None:
        return source.filename
    return str(source.path) if scheme(source.name) or source.name[:1] == "~" else source.name


def run_command(
    model: Model, arguments: Sequence[str], context: int, projector: str | None = None
) -> list[str] | None:
    """The command for a model that runs by itself, and otherwise None.

    `arguments` name the file: see `model_arguments` and `hub_arguments`.
    """
    purpose, given = purpose_of(model), [*arguments, "-c", str(context)]
    match purpose:
        case Purpose.CHAT | Purpose.BASE if projector:
            return ["llama-cli", *given, "--mmproj", projector]
        case Purpose.CHAT if chat_templates(model):
            return ["llama-cli", *given]
        case Purpose.CHAT | Purpose.BASE | Purpose.ENCODER_DECODER:
            plain = ["-no-cnv"] if chat_templates(model) else []
            return ["llama-completion", *given, *_PROMPT, "-n", "128", *plain]
        case Purpose.EMBEDDING:
            pooling = [] if _pooling(Hyperparameters(model)) else ["--pooling", "mean"]
            return ["llama-embedding", *given, *pooling, *_PROMPT]
        case Purpose.RERANKER:
            return ["llama-server", *given, "--rerank"]
        case Purpose.CLASSIFIER:
            raw_scores = ["--pooling", "rank", "--embd-normalize", "-1"]
            return ["llama-embedding", *given, *raw_scores, *_PROMPT]
        case Purpose.DIFFUSION:
            steps = ["-ub", "128", "--diffusion-eps", "0.001", "--diffusion-steps", "128"]
            return ["llama-diffusion-cli", *given, *_PROMPT, *steps]
        case Purpose.VOCABULARY:
            return ["llama-tokenize", "-m", local_path(model.source), *_PROMPT]
    return None


def companion_command(purpose: Purpose, path: str, base: str = PLACEHOLDER) -> list[str] | None:
    """The command that uses a projector, an adapter or the like with its model, `base`."""
    if purpose is Purpose.IMATRIX:
        return ["llama-quantize", "--imatrix", path, base, "MODEL-Q4_K_M.gguf", "Q4_K_M"]
    flag = {
        Purpose.PROJECTOR: "--mmproj",
        Purpose.ADAPTER: "--lora",
        Purpose.CONTROL_VECTOR: "--control-vector",
    }.get(purpose)
    return ["llama-cli", "-m", base, flag, path] if flag else None
