"""`ggufscope MODEL`: what a file is, whether it is whole, what it needs, and how to run it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import Keys

from ggufscope.architectures import keys as k
from ggufscope.architectures import spec_for
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.diffusion import ARCHITECTURES, COMFYUI
from ggufscope.architectures.other_runtimes import OTHER_ARCHITECTURES
from ggufscope.describe.memory.estimate import MemoryResult, estimate_memory, usual_context
from ggufscope.describe.memory.weights import totals
from ggufscope.describe.quant_groups import base_name
from ggufscope.describe.summary import Summary, for_model_card, licence_name, summarize
from ggufscope.describe.usage import (
    PLACEHOLDER,
    Purpose,
    companion_command,
    local_path,
    model_arguments,
    purpose_of,
    run_command,
    template_features,
)
from ggufscope.errors import GGUFScopeError
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Kind, Model
from ggufscope.model.state_dict import recognize
from ggufscope.model.tokenizer import chat_templates
from ggufscope.render.document import (
    Block,
    CodeBlock,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Text,
    bits,
    code,
    joined,
)
from ggufscope.render.escape import shell_command
from ggufscope.sources.names import SHARD_NAME, has_gguf_suffix, scheme
from ggufscope.text import byte_size, plural, short_count, shorten

# Each costs the reading of a header.
_MOST_NEIGHBOURS = 8
_TITLES = {
    Purpose.CHAT: "Chat model",
    Purpose.BASE: "Base model: it continues text, and has no chat template",
    Purpose.ENCODER_DECODER: "Encoder-decoder model: text in, text out",
    Purpose.EMBEDDING: "Embedding model: it turns text into a vector",
    Purpose.RERANKER: "Reranker: it scores documents against a query",
    Purpose.CLASSIFIER: "Classifier: it gives a text a score for each label",
    Purpose.DIFFUSION: "Language model that writes by diffusion",
    Purpose.DRAFT: "Draft model: it speeds up the model that it was trained for",
    Purpose.VOCODER: "Vocoder: it turns a speech model's tokens into sound",
    Purpose.PROJECTOR: "Projector: it lets one model take images or sound",
    Purpose.ADAPTER: "LoRA adapter: it changes the model that it was trained on",
    Purpose.CONTROL_VECTOR: "Control vector: it steers the model that it was made for",
    Purpose.IMATRIX: "Importance matrix: it guides the quantizing of one model",
    Purpose.VOCABULARY: "Vocabulary only: it holds no weights",
    Purpose.OTHER_RUNTIME: "Model for another program than llama.cpp",
    Purpose.UNKNOWN: "Model whose purpose cannot be told",
}
_FEATURES = {"system": "system messages", "tools": "tools", "thinking": "thinking"}


@dataclass(frozen=True, slots=True)
class Overview:
    model: Model
    summary: Summary
    purpose: Purpose
    licence: str | None
    template: list[str] | None
    """What the chat template provides for. None if it is no chat model, or has no template."""
    memory: MemoryResult | None
    """At the usual context, with any projector. None for a file that is no language model."""
    partner: str | None
    """The projector beside a model, or the model beside a projector."""
    command: list[str] | None
    unrunnable: str | None
    """Why llama.cpp is not known to run a language model whose header has no problem."""

    @property
    def ok(self) -> bool:
        return not (self.model.problems or self.unrunnable)


def overview(model: Model) -> Overview:
    purpose, first = purpose_of(model), model.shards[min(model.shards)].source
    partner = _partner(model, purpose)
    partner_path = local_path(partner.shards[0].source) if partner else None
    memory, unrunnable, context = None, None, usual_context(model)
    if model.kind is Kind.MODEL:
        memory = estimate_memory(model, context=context, projector=partner)
        unrunnable = memory.declined or _why_unrunnable(model, purpose, first.filename)
    if model.problems or unrunnable:
        command = None
    elif model.kind.is_companion:
        command = companion_command(purpose, local_path(first), partner_path or PLACEHOLDER)
    else:
        command = run_command(model, model_arguments(first), context, partner_path)
    return Overview(
        model,
        summarize(model),
        purpose,
        licence_name(model),
        _template(model) if purpose is Purpose.CHAT else None,
        memory,
        partner_path,
        command,
        None if model.problems else unrunnable,
    )


def _why_unrunnable(model: Model, purpose: Purpose, filename: str) -> str | None:
    if not model.tensors:
        return "the file holds no weights"
    if model.shard_count > 1 and not SHARD_NAME.fullmatch(filename):
        return "it finds shards only by names such as m-00001-of-00002.gguf"
    if purpose is Purpose.DIFFUSION and Keys.Tokenizer.MASK_ID not in model.fields:
        return f"diffusion needs {Keys.Tokenizer.MASK_ID}, which the file lacks"
    return None


def _template(model: Model) -> list[str] | None:
    """llama.cpp uses the default template, and for tools the one named `tool_use`."""
    templates = chat_templates(model)
    if (default := templates.get(Keys.Tokenizer.CHAT_TEMPLATE)) is None:
        return None
    for_tools = ["tools"] * (f"{Keys.Tokenizer.CHAT_TEMPLATE}.tool_use" in templates)
    return [*dict.fromkeys([*template_features(default), *for_tools])]


def _partner(model: Model, purpose: Purpose) -> Model | None:
    """Find a local model's projector in its folder, or a projector's model.

    The widths must fit, and since unrelated models share widths, the names must agree too.
    """
    wants_projector = purpose in (Purpose.CHAT, Purpose.BASE)
    source = model.source
    if not (wants_projector or purpose is Purpose.PROJECTOR):
        return None
    if scheme(source.name) or source.sequential or source.path is None:
        return None
    try:
        beside = sorted(
            p for p in Path(local_path(source)).parent.iterdir() if has_gguf_suffix(p.name)
        )
    except OSError:
        return None
    projectors = [path for path in beside if "mmproj" in path.name.lower()]
    if not projectors:
        return None
    models = [p for p in beside if p not in projectors and "imatrix" not in p.name.lower()]
    one_model = len({base_name(str(path)) for path in models}) == 1
    own = _words(source.name)
    candidates = projectors if wants_projector else models
    found = []
    for path in sorted(candidates, key=lambda p: -len(own & _words(str(p))))[:_MOST_NEIGHBOURS]:
        if not path.is_file():  # a pipe would block
            continue
        with suppress(GGUFScopeError), Model.open(str(path)) as other:
            pair = (model, other) if wants_projector else (other, model)
            if not other.problems and _belong_together(*pair, one_model):
                found.append(other)
    # A projector is usual in 16 bits, and a model in about 5.
    usual = 16 if wants_projector else 5
    return min(
        found, key=lambda m: abs((totals(m.tensors).bits_per_weight or 0) - usual), default=None
    )


def _words(name: str) -> set[str]:
    return set(base_name(name).words) - {"mmproj", "model", "ggml"}


def _belong_together(model: Model, projector: Model, one_model: bool) -> bool:
    """`one_model` says whether all the folder's models are quants of one."""
    if (model.kind, projector.kind) != (Kind.MODEL, Kind.PROJECTOR):
        return False
    widths = {projector.integer(f"clip.{sense}.projection_dim") for sense in ("vision", "audio")}
    # Early projectors store CLIP's own width under that key.
    widths |= {t.dims[-1] for t in projector.tensors if t.name.startswith("mm.") and t.dims}
    if Hyperparameters(model).integer(k.EMBEDDING_LENGTH) not in widths - {None}:
        return False
    name, words = model.string(Keys.General.NAME), _words(projector.source.name)
    if name and name == projector.string(Keys.General.NAME):
        return True
    return words == _words(model.source.name) if words else one_model


def overview_json(result: Overview) -> dict[str, Any]:
    summary, memory = result.summary, result.memory
    return {
        "source": result.model.source.name,
        "ok": result.ok,
        "purpose": result.purpose,
        "name": summary.name,
        "architecture": summary.architecture,
        "elements": summary.elements,
        "file_type": summary.file_type,
        "bits_per_weight": summary.bits_per_weight,
        "file_bytes": summary.file_bytes,
        "license": result.licence,
        "template": result.template,
        "problems": result.model.problems,
        "context": memory and memory.context,
        "memory_bytes": memory and memory.needed_bytes,
        "partner": result.partner,
        "command": result.command,
        "unrunnable": result.unrunnable,
    }


def overview_report(result: Overview) -> Document:
    """At most 24 lines on a terminal of 80 columns, so text from the file is cut short."""
    title = Heading(code(shorten(result.model.source.title, 150)), 1)
    return [title, *_faults(result), Facts([*_facts(result)]), *_how_to_run(result)]


def _faults(result: Overview) -> Iterator[Block]:
    if problems := result.model.problems:
        first = problems[0]
        cause = Span(f"{first.code}: {shorten(first.message, 220)}.", "bad")
        more = f" It has {plural(len(problems) - 1, 'more problem')}." if problems[1:] else ""
        yield Paragraph((cause, f" {shorten(first.remedy, 160)}{more}"))
    elif result.unrunnable:
        cause = Span(f"llama.cpp may not run it: {shorten(result.unrunnable, 160)}.", "bad")
        yield Paragraph((cause, " ", code("ggufscope check"), " says more."))


def _facts(result: Overview) -> Iterator[tuple[str, Text]]:
    summary, model = for_model_card(result.summary), result.model
    other = OTHER_ARCHITECTURES.get(summary.architecture or "")
    what = _TITLES[result.purpose]
    if other and result.purpose is Purpose.OTHER_RUNTIME:
        what = f"Not for llama.cpp: {other.description}"
    elif found := recognize(model):
        what = f"Not for llama.cpp: a diffusion model ({found.family.title})"
    yield "What", Span(what, "strong")
    if summary.name:
        yield "Name", code(shorten(summary.name))
    if weights := [*_weights(summary)]:
        yield "Weights", joined(weights)
    if summary.file_bytes is not None:
        shards = f" in {len(model.shards)} of {model.shard_count} shards" * (model.shard_count > 1)
        yield "Size", byte_size(summary.file_bytes) + shards
    yield "Licence", code(shorten(result.licence)) if result.licence else "not stated in the file"
    if result.template is not None:
        has = [_FEATURES[name] for name in _FEATURES if name in result.template]
        lacks = [_FEATURES[name] for name in _FEATURES if name not in result.template]
        said = ", ".join(has), f"no {' or '.join(lacks)}" if lacks else ""
        yield "Template", "; ".join(filter(None, said))
    if result.partner:
        label = "Model" if result.purpose is Purpose.PROJECTOR else "Projector"
        yield label, code(shorten(Path(result.partner).name))
    if not model.problems:
        unseen = ", but a pipe hides a cut" * (summary.file_bytes is None)
        sound = Span(f"no damage{unseen}", "good" if result.ok else None)
        yield "Header", (sound, "; ", code("ggufscope check"), " reads the rest")
    if result.memory and result.memory.needed_bytes is not None:
        yield "Memory", _memory(result.memory, result.memory.needed_bytes)


def _weights(summary: Summary) -> Iterator[Text]:
    if summary.architecture:
        yield code(shorten(summary.architecture, 24))
    if summary.elements:
        active = summary.active_parameters
        used = f" ({short_count(active)} active)" if active else ""
        yield f"{'over ' * summary.partial}{short_count(summary.elements)} parameters{used}"
        label = summary.file_type or f"mostly {next(iter(summary.types))}"
        yield f"{shorten(label, 24)} at {bits(summary.bits_per_weight)} bits"


def _memory(memory: MemoryResult, needed: int) -> Text:
    trained = memory.trained_context
    longer = f" (trained for {trained:,})" if trained and trained != memory.context else ""
    return Span(f"about {byte_size(needed)}", "strong"), f" at {memory.context:,} tokens{longer}"


def _how_to_run(result: Overview) -> Iterator[Block]:
    if result.command:
        yield Heading("Use it" if result.model.kind.is_companion else "Run it")
        yield CodeBlock(shell_command(result.command), "sh")
    if notes := [*_notes(result)]:
        yield Paragraph(joined(notes, " "))


def _notes(result: Overview) -> Iterator[Text]:
    model = result.model
    if not result.command:
        if result.ok and result.purpose in (Purpose.DRAFT, Purpose.VOCODER):
            yield "It does not run by itself: its model's page says how to pair them."
        elif model.architecture in ARCHITECTURES:
            yield f"It was made for {COMFYUI}."
        elif result.purpose is Purpose.OTHER_RUNTIME:
            yield "Its publisher's page says which program runs it."
        return
    if PLACEHOLDER in result.command:
        yield "Put the model's path in place of ", code(PLACEHOLDER), "."
    if model.source.remote and not {"-hf", "-mu"} & set(result.command):
        yield "Download this file first."
    if (spec := spec_for(model.architecture)) and spec.new:
        yield f"It needs a llama.cpp newer than {OLDER_BUILD}."
    if result.purpose is Purpose.CHAT and result.template is None:
        yield "The file has no chat template that llama.cpp would use."
    if result.memory:
        yield code("ggufscope memory MODEL --vram 8GiB"), " says what fits on a GPU."
