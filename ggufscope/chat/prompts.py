"""Turns conversations into prompts, with the changes that llama-server makes before and after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gguf import Keys

from ggufscope.chat import engine
from ggufscope.chat.conversations import OPENING, WITH_SYSTEM, Conversation, Message
from ggufscope.chat.program import Program, translate
from ggufscope.chat.sandbox import Failure, Rendering, now, run_program
from ggufscope.chat.syntax import Template, parse_template
from ggufscope.model.tokenizer import Vocabulary
from ggufscope.text import decode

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


class Prompter:
    """One template, ready to run."""

    def __init__(self, template: Template, ends: Ends) -> None:
        if template.source in ("", engine.CHATML):
            template = parse_template(template.key, engine.CHATML_SOURCE)
        self.template, self.ends = template, ends
        self.program: Program = translate(template)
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
        self.wants_parts = bool(as_text.failure and not as_parts.failure)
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
