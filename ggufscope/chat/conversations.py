"""The sample conversations, and the user's own."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from ggufscope.errors import UsageError

MAX_FILE_BYTES = 2**20
MAX_NESTING = 64
Message = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Conversation:
    name: str
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    add_generation_prompt: bool = True
    variables: Mapping[str, Any] = field(default_factory=dict)
    """A request's `chat_template_kwargs`."""


def _said(role: str, content: str, **more: object) -> Message:
    return {"role": role, "content": content, **more}


SYSTEM = _said("system", "Answer briefly.")
QUESTION = _said("user", "Name a large city.")
REPLY = _said("assistant", "Lagos is one.")
FOLLOW_UP = _said("user", "Is it raining there?")
TOOL_NAME = "get_weather"
_TOOL = {
    "name": TOOL_NAME,
    "description": "Tells the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "Its name."}},
        "required": ["city"],
    },
}
_TOOLS = [{"type": "function", "function": _TOOL}]
_CALL_ID = "call00001"  # Mistral's templates insist on nine characters
_CALL = {"name": TOOL_NAME, "arguments": {"city": "Lagos"}}
_TURNS = (QUESTION, REPLY, FOLLOW_UP)
_THOUGHT_OUT = _said("assistant", "<think>\nSo.\n</think>\n\nLagos is one.")
_TOOL_TURNS = (
    _said("assistant", "", tool_calls=[{"type": "function", "function": _CALL, "id": _CALL_ID}]),
    _said("tool", "Light rain.", name=TOOL_NAME, tool_call_id=_CALL_ID),
)

PLAIN = Conversation("plain", _TURNS)
WITH_SYSTEM = Conversation("system", (SYSTEM, QUESTION))
WITH_TOOLS = Conversation("tools", (*_TURNS, *_TOOL_TURNS), _TOOLS)
SAMPLES = (PLAIN, WITH_SYSTEM, WITH_TOOLS)

OPENING = Conversation("opening", (QUESTION,))
UNPROMPTED = Conversation("unprompted", (QUESTION,), add_generation_prompt=False)
FINISHED = Conversation("finished", (QUESTION, REPLY), add_generation_prompt=False)
OFFERING_TOOLS = Conversation("tools offered", (SYSTEM, QUESTION), _TOOLS)
EVERY_SAMPLE = (
    *SAMPLES,
    *(OPENING, UNPROMPTED, FINISHED, OFFERING_TOOLS),
    Conversation("no thinking", (SYSTEM, *_TURNS), variables={"enable_thinking": False}),
    Conversation("reasoning", (QUESTION, {**REPLY, "reasoning_content": "So."}), (), False),
    Conversation("past reasoning", (QUESTION, _THOUGHT_OUT, FOLLOW_UP)),
    Conversation("spaced", [{**m, "content": f" {m['content']}\n"} for m in (SYSTEM, *_TURNS)]),
)
"""With those that are never shown, and only probe a template."""

_SHAPE = 'Write a list such as [{"role": "user", "content": "Hello"}], or a request that has one.'


def read_conversation(file: BinaryIO, name: str) -> Conversation:
    """From a list of messages, or a chat request with `messages` and perhaps `tools`."""
    try:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise UsageError(f"it is larger than {MAX_FILE_BYTES:,} bytes", remedy="Shorten it.")
        conversation = _conversation(request := json.loads(data))
        json.dumps(request, ensure_ascii=False).encode()  # half of a surrogate pair is no text
        return conversation
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not JSON: {error}", source=name, remedy=_SHAPE) from None
    except UsageError as error:
        error.source = name
        raise


def _conversation(request: Any) -> Conversation:
    request = request if isinstance(request, dict) else {"messages": request}
    _check_nesting(request)
    messages, tools = request.get("messages"), request.get("tools") or []
    prompted = request.get("add_generation_prompt", True)
    variables = request.get("chat_template_kwargs") or {}
    if not isinstance(messages, list) or not messages:
        raise UsageError("it holds no list of messages", remedy=_SHAPE)
    if not isinstance(prompted, bool):
        raise UsageError("add_generation_prompt is not true or false", remedy="Correct it.")
    if not isinstance(variables, dict) or "messages" in variables:
        remedy = 'Write it like {"enable_thinking": false}.'
        raise UsageError("chat_template_kwargs is not a table of other variables", remedy=remedy)
    numbered = [_message(message, f"message {n}") for n, message in enumerate(messages, 1)]
    described = [_tool(function) for function in _functions(tools, "tools")]
    return Conversation("messages", numbered, described, prompted, variables)


def _check_nesting(request: object) -> None:
    level = [request]
    for _ in range(MAX_NESTING):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        )
        level = [item for items in nested for item in items]  # type: ignore[attr-defined]
    if level:
        raise UsageError(f"it is nested over {MAX_NESTING} deep", remedy=_SHAPE)


def _message(given: object, where: str) -> Message:
    """With the fields that llama.cpp passes on, in its order."""
    if not isinstance(given, dict) or not isinstance(given.get("role"), str):
        raise UsageError(f"{where} has no role", remedy=_SHAPE)
    content, calls = given.get("content"), given.get("tool_calls") or []
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise UsageError(f"{where} has a part that is not text", remedy="Leave media out.")
        content = "\n".join(map(str, parts))
    if not isinstance(content, str) and not (content is None and calls):
        raise UsageError(f"{where} has no text as its content", remedy=_SHAPE)
    kept = {k: given[k] for k in ("reasoning_content", "name", "tool_call_id") if given.get(k)}
    if functions := _functions(calls, f"the tool_calls of {where}"):
        kept["tool_calls"] = [
            {"type": "function", "function": _call(function, where)}
            | ({"id": call["id"]} if call.get("id") else {})
            for call, function in zip(calls, functions, strict=True)
        ]
    return _said(given["role"], content or "", **kept)


def _functions(entries: object, where: str) -> list[dict[str, Any]]:
    found = [
        entry.get("function") if isinstance(entry, dict) else None
        for entry in (entries if isinstance(entries, list) else [None])
    ]
    named = [one for one in found if isinstance(one, dict) and isinstance(one.get("name"), str)]
    if len(named) < len(found):
        remedy = 'Write each as {"type": "function", "function": {"name": …}}.'
        raise UsageError(f"{where} must be a list of named functions", remedy=remedy)
    return named


def _tool(function: Mapping[str, Any]) -> Mapping[str, Any]:
    defaults = {"name": "", "description": "", "parameters": {}}
    return {"type": "function", "function": {k: function.get(k, v) for k, v in defaults.items()}}


def _call(function: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    arguments = function.get("arguments", {})
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        raise UsageError(f"the arguments in {where} are not JSON", remedy="Correct them.") from None
    _check_nesting(arguments)
    return {"name": function["name"], "arguments": arguments}
