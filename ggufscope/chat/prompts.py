"""Renders conversations as llama-server does, and finds issues in the sample prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from gguf import Keys

from ggufscope.chat import engine
from ggufscope.chat.conversations import (
    EVERY_SAMPLE,
    FINISHED,
    FOLLOW_UP,
    OFFERING_TOOLS,
    OPENING,
    PLAIN,
    QUESTION,
    REPLY,
    SYSTEM,
    TOOL_NAME,
    UNPROMPTED,
    WITH_SYSTEM,
    WITH_TOOLS,
    Conversation,
    Message,
)
from ggufscope.chat.markers import AddedTokens, Piece, names_user
from ggufscope.chat.parse import Template, parse_template
from ggufscope.chat.sandbox import Failure, Program, Rendering, now, run_program, translate
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import decode, listing, shorten

DEFAULT = Keys.Tokenizer.CHAT_TEMPLATE
TOOL_USE = f"{DEFAULT}.tool_use"


@dataclass(frozen=True, slots=True)
class Ends:
    """The texts of BOS and EOS, and whether llama.cpp puts them around a prompt."""

    bos: str = ""
    eos: str = ""
    adds_bos: bool = False
    adds_eos: bool = False

    @classmethod
    def of(cls, vocabulary: Vocabulary | None) -> "Ends":
        if vocabulary is None:
            return cls()
        bos, eos = (
            decode(vocabulary.tokens[n]) if n is not None and n < len(vocabulary.tokens) else ""
            for n in map(vocabulary.special_id, ("bos", "eos"))
        )
        return cls(bos, eos, vocabulary.adds("bos"), vocabulary.adds("eos"))

    def around(self, text: str) -> str:
        """llama.cpp takes the template's own away before it adds them, so each is there once."""
        text = self.bos + text.removeprefix(self.bos) if self.adds_bos else text
        return text.removesuffix(self.eos) + self.eos if self.adds_eos else text


class Renderer:
    """One template, ready to run."""

    def __init__(
        self, template: Template, ends: Ends, aborting: frozenset[int] = frozenset()
    ) -> None:
        if template.source in ("", engine.CHATML):
            template = parse_template(template.key, engine.CHATML_SOURCE)
        self.template, self.ends = template, ends
        self.program: Program = translate(template, aborting)
        self.wants_parts = self.merges_system = False
        """It takes content only as a list of parts; it does not read a system message."""
        self._unusable = Failure("error", template.error) if template.error else None
        if not self._unusable:
            self._probe()

    def _probe(self) -> None:
        """llama.cpp runs a template on a few messages first, to learn what it can be given."""
        samples = [(sample, parts) for sample in (OPENING, WITH_SYSTEM) for parts in (False, True)]
        contexts = [self._context(sample, parts) for sample, parts in samples]
        as_text, as_parts, *with_system = run_program(self.program, contexts)
        if as_text.failure and as_text.failure.kind == "limit":
            self._unusable = as_text.failure
        only_as_parts = QUESTION["content"] not in as_text.text and (
            QUESTION["content"] in as_parts.text
        )
        self.wants_parts = bool((as_text.failure or only_as_parts) and not as_parts.failure)
        system = with_system[self.wants_parts]
        shown = WITH_SYSTEM.messages[0]["content"] in system.text
        self.merges_system = not (
            system.read_first or shown or (as_text.failure and as_parts.failure)
        )

    def render(self, conversations: Sequence[Conversation]) -> list[Rendering]:
        """Each text is all that the model is given, with the BOS or EOS that llama.cpp adds."""
        if self._unusable:
            return [Rendering(failure=self._unusable)] * len(conversations)
        contexts = [self._context(one, self.wants_parts) for one in conversations]
        return [
            found if found.failure else replace(found, text=self.ends.around(found.text))
            for found in run_program(self.program, contexts)
        ]

    def _context(self, conversation: Conversation, as_parts: bool) -> Mapping[str, Any]:
        messages = [self._with_role(message) for message in conversation.messages]
        if self.merges_system and messages[0]["role"] == "system":
            system, *messages = messages
            for first in messages[:1]:
                messages[0] = {**first, "content": f"{system['content']}\n{first['content']}"}
        if as_parts:
            messages = [
                {**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages
            ]
        return {
            "bos_token": self.ends.bos,
            "eos_token": self.ends.eos,
            "enable_thinking": True,
            "datetime": now().strftime("%b %d %Y"),
            "date_string": now().strftime("%d %b %Y"),
            **({"tools": conversation.tools} if conversation.tools else {}),
            **conversation.variables,
            **({"add_generation_prompt": True} if conversation.add_generation_prompt else {}),
            "messages": messages,
        }

    def _with_role(self, message: Message) -> Message:
        # Only gpt-oss, which llama.cpp knows by this marker, keeps the role.
        renamed = message["role"] == "developer" and "<|channel|>" not in self.template.source
        return {**message, "role": "system"} if renamed else message


def chosen_key(sources: Mapping[str, str], conversation: Conversation) -> str:
    """Which of a file's templates llama.cpp takes. It never uses the other named ones."""
    no_default = sources.get(DEFAULT, "") in ("", engine.CHATML)
    return TOOL_USE if sources.get(TOOL_USE) and (conversation.tools or no_default) else DEFAULT


Severity = Literal["error", "warning", "note"]
IssueKind = Literal[
    "fails",
    "not-run",
    "lost-content",
    "no-generation-prompt",
    "endless-turn",
    "no-system",
    "no-tools",
]
_EMPTY_THOUGHT = re.compile(r"\s|[<\[][^<>\[\]]*(?:think|thought)[^<>\[\]]*[>\]]", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Issue:
    kind: IssueKind
    severity: Severity
    message: str
    """Follows the template's name."""


@dataclass(frozen=True, slots=True)
class SampleRenders:
    prompts: Mapping[str, Rendering]
    """By the name of the sample."""
    added: AddedTokens

    @classmethod
    def of(cls, renderer: Renderer, added: AddedTokens) -> "SampleRenders":
        names = (sample.name for sample in EVERY_SAMPLE)
        return cls(dict(zip(names, renderer.render(EVERY_SAMPLE), strict=True)), added)

    def _after(self, sample: Conversation, message: Message) -> str:
        return self.prompts[sample.name].text.rpartition(message["content"])[2]

    def _writes(self, sample: Conversation, message: Message) -> bool:
        return message["content"] in self.prompts[sample.name].text

    @property
    def turn_end(self) -> Piece | None:
        """The token at which a reply ends: the first that stops generation, or else the first."""
        found: list[Piece] = []
        if self._writes(PLAIN, REPLY):
            between = self._after(PLAIN, REPLY).partition(FOLLOW_UP["content"])[0]
            found += self.added.markers(between)
        # gpt-oss ends a reply with one token as it is made, and with another in the history.
        if self._writes(FINISHED, REPLY):
            found += self.added.markers(self._after(FINISHED, REPLY))
        return next((piece for piece in found if piece.stops), found[0] if found else None)

    def issues(self, for_chat: bool, for_tools: bool) -> Iterator[Issue]:
        """A file may have one template for conversations with tools, and one for the rest."""
        if for_chat and (issue := self._failed(PLAIN) or self._lost()):
            yield issue
            return
        if for_chat:
            yield from filter(None, (self._system(), self._unprompted(), self._endless()))
        if for_tools and (issue := self._failed(OFFERING_TOOLS) or self._tools()):
            yield issue

    def _failed(self, sample: Conversation) -> Issue | None:
        if (failure := self.prompts[sample.name].failure) is None:
            return None
        given = "tools" if sample.tools else f"the {sample.name} conversation"
        if failure.kind in ("limit", "unsupported"):
            # Even a failure on tools is only a note.
            minor = sample.tools and failure.kind == "unsupported"
            message = f"could not be run on {given}: {failure.message}"
            return Issue("not-run", "note" if minor else "warning", message)
        if failure.kind == "error":
            severity: Severity = "note" if sample.tools else "error"
            return Issue("fails", severity, f"fails on {given}: {failure.message}")
        # A template for translating or for speech may refuse a chat on purpose.
        return Issue("fails", "note", f"refuses {given}: {shorten(failure.message, 200)}")

    def _lost(self) -> Issue | None:
        """Find messages that are missing from a prompt. Only a user's message is an error."""
        turns = {"the first question": QUESTION, "the reply": REPLY, "the last question": FOLLOW_UP}
        lost = [name for name, said in turns.items() if not self._writes(PLAIN, said)]
        openings = {
            "a lone question": OPENING,
            "the question after a system message": WITH_SYSTEM,
        }
        if lost in ([], ["the reply"]):
            lost += [
                name
                for name, sample in openings.items()
                if not (self.prompts[sample.name].failure or self._writes(sample, QUESTION))
            ]
        if not lost:
            return None
        severity: Severity = "warning" if lost == ["the reply"] else "error"
        return Issue("lost-content", severity, f"leaves text out of the prompt: {listing(lost)}")

    def _system(self) -> Issue | None:
        if issue := self._failed(WITH_SYSTEM):
            # Chat without a system message still works.
            severity: Severity = "note" if issue.severity == "note" else "warning"
            return Issue("no-system", severity, issue.message)
        if self._writes(WITH_SYSTEM, SYSTEM):
            return None
        return Issue("no-system", "warning", "leaves the system message out of the prompt")

    def _unprompted(self) -> Issue | None:
        """Mistral's prompts need none, as the end of the user's turn is the start of the reply."""
        if not self._writes(OPENING, QUESTION):
            return None
        if self.prompts[OPENING.name].text != self.prompts[UNPROMPTED.name].text:
            return None
        lead = self._after(PLAIN, QUESTION).partition(REPLY["content"])[0]
        tail = self._after(OPENING, QUESTION)
        if _EMPTY_THOUGHT.sub("", tail).startswith(_EMPTY_THOUGHT.sub("", lead)):
            return None
        shared = sum(takewhile(bool, map(str.__eq__, lead, tail)))
        missing = shorten(repr(lead[shared:]))
        message = (
            f"writes no generation prompt: a reply follows {missing}, and the prompt lacks that"
        )
        return Issue("no-generation-prompt", "warning", message)

    def _endless(self) -> Issue | None:
        if (end := self.turn_end) is None or end.stops:
            return None
        message = f'follows a reply with {end.token} "{end.text}", which does not stop generation'
        # A token that only opens the next turn, whoever's it is, may be one that no reply reaches.
        closes = end in self.added.markers(self._after(FINISHED, REPLY))
        return Issue("endless-turn", "warning" if closes or names_user(end) else "note", message)

    def _tools(self) -> Issue | None:
        if TOOL_NAME in self.prompts[OFFERING_TOOLS.name].text:
            return self._failed(WITH_TOOLS)
        return Issue("no-tools", "note", "ignores `tools`, so the model is never told of them")
