"""What a card tells a reader who must choose: the licence, the prompt, a command and a quant."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gguf import Keys

from ggufscope.chat.conversations import Conversation
from ggufscope.chat.parse import MAX_TEMPLATE_CHARACTERS, parse_template
from ggufscope.chat.prompts import Ends, Renderer, chosen_key
from ggufscope.chat.sandbox import now
from ggufscope.describe.memory.report import fit_in_words
from ggufscope.describe.quant_choice import QuantFit, recommend
from ggufscope.describe.summary import licence_name, without_folders
from ggufscope.describe.usage import PLACEHOLDER, Purpose, hub_arguments, purpose_of, run_command
from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.model.tokenizer import chat_templates, read_vocabulary
from ggufscope.sources.base import Source
from ggufscope.sources.names import display_name, may_be_on_hub, scheme
from ggufscope.text import shorten

GPU_SIZES = (8 * 2**30, 16 * 2**30, 24 * 2**30)
# A template can write anything. The longest real prompts for one message have about 1,500.
MAX_PROMPT_CHARACTERS = 8000

_SYSTEM = {"role": "system", "content": "{system_prompt}"}
_USER = {"role": "user", "content": "{prompt}"}
_DATE_FORMATS = ("%d %b %Y", "%b %d %Y", "%Y-%m-%d", "%d %B %Y", "%B %d, %Y")


@dataclass(frozen=True, slots=True)
class Licence:
    name: str
    link: str | None


def licence_of(model: Model) -> Licence | None:
    """The licence's name, and its link if that is on the web."""
    if not (name := licence_name(model)):
        return None
    link = model.string(Keys.General.LICENSE_LINK) or ""
    on_web = scheme(link) in ("http", "https") and len(link) <= 500
    return Licence(shorten(without_folders(name), 200), display_name(link) if on_web else None)


def prompt_format(model: Model) -> str | None:
    """Return what a chat model is given for one question, with a system message if it takes one.

    None for any other model, and if the template cannot be run.
    """
    if purpose_of(model) is not Purpose.CHAT:
        return None
    samples = [Conversation("card", [_SYSTEM, _USER]), Conversation("card", [_USER])]
    sources = chat_templates(model)
    source = sources.get(key := chosen_key(sources, samples[0]))
    if source is None or len(source) > MAX_TEMPLATE_CHARACTERS:
        return None
    renderer = Renderer(parse_template(key, source), Ends.of(read_vocabulary(model)))
    for rendering in renderer.render(samples[1:] if renderer.merges_system else samples):
        text = rendering.text
        # A line with a marker of `card --update` would break the next update.
        unfit = len(text) > MAX_PROMPT_CHARACTERS or re.search("(?i)ggufscope:", text)
        if _USER["content"] in text and not (rendering.failure or unfit):
            for form in _DATE_FORMATS:
                text = text.replace(now().strftime(form), "{date}")
            return text
    return None


def parse_repo(text: str) -> str:
    """Return `owner/name` from that, an hf:// name or a link to the repo."""
    from ggufscope.sources.hub_names import parse_hub_name

    try:
        place = parse_hub_name(text if scheme(text) else f"hf://{text.strip()}")
    except UsageError:
        place = None
    if not place or place.kind != "model" or place.path or place.quant or place.revision:
        raise UsageError(f"--repo: '{text}' is not a model repo", remedy="Write it as owner/name.")
    return place.repo


def command_for(model: Model, link: str | None, repo: str | None, context: int) -> list[str] | None:
    """Return the command that runs the file from the Hub if its repo is known, else by its link."""
    first = model.shards[min(model.shards)].source
    path = first.filename if link and link.startswith("../") else link
    repo = repo or _repo_of(first)
    arguments = hub_arguments(repo, path) if repo and path else ["-m", path or PLACEHOLDER]
    return run_command(model, arguments, context)


def _repo_of(source: Source) -> str | None:
    """llama.cpp's `-hf` reads only the main branch of a model repo."""
    if not may_be_on_hub(source.name):
        return None
    from ggufscope.sources.hub_names import parse_hub_name

    place = parse_hub_name(source.name)
    usable = place and place.kind == "model" and place.revision in (None, "main")
    return place.repo if place and usable else None


@dataclass(frozen=True, slots=True)
class GpuChoice:
    """The quant that suits a GPU of one size."""

    vram_bytes: int
    quant: int | None
    """Its place among the model's quants. None if no layer of any fits."""
    whole: bool = False
    fit: str | None = None
    """In words."""
    arguments: tuple[str, ...] = ()


def gpu_choices(quants: Sequence[Mapping[int, QuantFit]]) -> tuple[GpuChoice, ...]:
    """Choose as `memory --vram` does. Empty if the memory of some quant is not known."""
    choices = []
    for vram in GPU_SIZES:
        fits = [quant[vram] for quant in quants]
        if any(fit.vram is None for fit in fits):
            return ()
        if (best := recommend(fits)) and best.vram and best.choice:
            words = fit_in_words(best.vram, best.choice)
            choices.append(GpuChoice(vram, fits.index(best), best.is_whole, words, best.arguments))
        else:
            choices.append(GpuChoice(vram, None))
    return tuple(choices)
