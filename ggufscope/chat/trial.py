"""What the prompts for the sample conversations show about a template."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from ggufscope.chat import conversations as samples
from ggufscope.chat.conversations import FOLLOW_UP, QUESTION, REPLY, SYSTEM, TOOL_NAME
from ggufscope.chat.markers import names_user
from ggufscope.chat.prompts import Prompter
from ggufscope.chat.sandbox import Rendering
from ggufscope.chat.tokens import AddedTokens, Piece
from ggufscope.text import listing, shorten

FlawKind = Literal[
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
class Flaw:
    kind: FlawKind
    severity: Literal["warning", "note"]
    message: str
    """Follows the template's name."""


@dataclass(frozen=True, slots=True)
class Trial:
    prompts: Mapping[str, Rendering]
    """By the name of the sample."""
    added: AddedTokens

    @classmethod
    def of(cls, prompter: Prompter, added: AddedTokens) -> "Trial":
        names = (sample.name for sample in samples.EVERY_SAMPLE)
        return cls(dict(zip(names, prompter.render(samples.EVERY_SAMPLE), strict=True)), added)

    def _after(self, sample: samples.Conversation, message: samples.Message) -> str:
        return self.prompts[sample.name].text.rpartition(message["content"])[2]

    def _writes(self, sample: samples.Conversation, message: samples.Message) -> bool:
        return message["content"] in self.prompts[sample.name].text

    @property
    def turn_end(self) -> Piece | None:
        """The token at which a reply ends: the first that stops generation, or else the first."""
        found: list[Piece] = []
        if self._writes(samples.PLAIN, REPLY):
            between = self._after(samples.PLAIN, REPLY).partition(FOLLOW_UP["content"])[0]
            found += self.added.markers(between)
        # gpt-oss ends a reply with one token as it is made, and with another in the history.
        if self._writes(samples.FINISHED, REPLY):
            found += self.added.markers(self._after(samples.FINISHED, REPLY))
        return next((piece for piece in found if piece.stops), found[0] if found else None)

    def flaws(self, for_chat: bool, for_tools: bool) -> Iterator[Flaw]:
        """A file may have one template for conversations with tools, and one for the rest."""
        if for_chat and (flaw := self._failed(samples.PLAIN) or self._lost()):
            yield flaw
            return
        if for_chat:
            yield from filter(None, (self._system(), self._unprompted(), self._endless()))
        if for_tools and (flaw := self._failed(samples.OFFERING_TOOLS) or self._tools()):
            yield flaw

    def _failed(self, sample: samples.Conversation) -> Flaw | None:
        if (failure := self.prompts[sample.name].failure) is None:
            return None
        given = "tools" if sample.tools else f"the {sample.name} conversation"
        if failure.kind in ("limit", "unsupported"):
            return Flaw("not-run", "warning", f"could not be run on {given}: {failure.message}")
        if failure.kind == "error":
            severity: Literal["warning", "note"] = "note" if sample.tools else "warning"
            return Flaw("fails", severity, f"fails on {given}: {failure.message}")
        # A template for translating or for speech may refuse a chat on purpose.
        return Flaw("fails", "note", f"refuses {given}: {shorten(failure.message, 200)}")

    def _lost(self) -> Flaw | None:
        turns = {"the first question": QUESTION, "the reply": REPLY, "the last question": FOLLOW_UP}
        if lost := [name for name, said in turns.items() if not self._writes(samples.PLAIN, said)]:
            return Flaw(
                "lost-content", "warning", f"leaves text out of the prompt: {listing(lost)}"
            )
        return None

    def _system(self) -> Flaw | None:
        if (flaw := self._failed(samples.WITH_SYSTEM)) or self._writes(samples.WITH_SYSTEM, SYSTEM):
            return flaw and Flaw("no-system", flaw.severity, flaw.message)
        return Flaw("no-system", "warning", "leaves the system message out of the prompt")

    def _unprompted(self) -> Flaw | None:
        """Mistral's prompts need none, as the end of the user's turn is the start of the reply."""
        if not self._writes(samples.OPENING, QUESTION):
            return None
        if self.prompts[samples.OPENING.name].text != self.prompts[samples.UNPROMPTED.name].text:
            return None
        lead = self._after(samples.PLAIN, QUESTION).partition(REPLY["content"])[0]
        tail = self._after(samples.OPENING, QUESTION)
        if _EMPTY_THOUGHT.sub("", tail).startswith(_EMPTY_THOUGHT.sub("", lead)):
            return None
        shared = sum(takewhile(bool, map(str.__eq__, lead, tail)))
        missing = shorten(repr(lead[shared:]))
        message = (
            f"writes no generation prompt: a reply follows {missing}, and the prompt lacks that"
        )
        return Flaw("no-generation-prompt", "warning", message)

    def _endless(self) -> Flaw | None:
        if (end := self.turn_end) is None or end.stops:
            return None
        message = f'follows a reply with {end.token} "{end.text}", which does not stop generation'
        # A token that only opens the next turn, whoever's it is, may be one that no reply reaches.
        closes = end in self.added.markers(self._after(samples.FINISHED, REPLY))
        return Flaw("endless-turn", "warning" if closes or names_user(end) else "note", message)

    def _tools(self) -> Flaw | None:
        if TOOL_NAME in self.prompts[samples.OFFERING_TOOLS.name].text:
            return self._failed(samples.WITH_TOOLS)
        return Flaw("no-tools", "note", "ignores `tools`, so the model is never told of them")
