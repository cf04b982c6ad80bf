"""The `template` command."""

import json

import pytest

from tests.support.chat import llama_server, write_chat
from tests.support.chat_templates import ADDED, NO_ENDS, NO_SYSTEM, TOOLS, turns
from tests.support.running import cli, process
from tests.support.tiny import write_tiny

KEY = "tokenizer.chat_template"
HELLO = [{"role": "user", "content": "Héllo"}]
GREETED = "<|im_start|>user\nHéllo<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def model(path):
    return write_chat(path, turns(), ADDED)


@pytest.fixture
def ask(tmp_path):
    def run(model, messages, *more):
        data = messages if isinstance(messages, bytes) else json.dumps(messages).encode()
        (tmp_path / "chat.json").write_bytes(data)
        return cli("template", model, "--messages", tmp_path / "chat.json", *more)

    return run


def test_the_samples_are_shown_with_their_tokens(model):
    result = cli("template", model)
    assert result.code == 0
    assert "⟦<|im_start|>⟧user↵\nName a large city.⟦<|im_end|>⟧↵\n" in result.out
    assert "258 <|im_end|>, which stops generation" in result.out
    report = cli("template", model, "--json").json
    assert [prompt["name"] for prompt in report["prompts"]] == ["plain", "system", "tools"]
    assert [token["token"] for token in report["stop_tokens"]] == [257, 258]
    for prompt in report["prompts"]:
        assert "".join(piece["text"] for piece in prompt["pieces"]) == prompt["text"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (turns("<|done|>"), "263 <|done|>, which does not stop generation"),
        (NO_ENDS, "260 <|user|>, which does not stop generation"),
        (turns("<|dnoe|>"), "city.<|dnoe|>↵"),
        (turns("<|dnoe|>"), "<|dnoe|> (the nearest is <|done|>), which is not one token"),
        (NO_SYSTEM, "user↵\nAnswer briefly.↵\nName"),
        ("{{ [1] | unique }}" + turns(), "the filter `unique` (line 1)"),
        ("llama3", "--no-jinja"),
    ],
)
def test_what_is_wrong_shows(source, words, path):
    assert words in cli("template", write_chat(path, source, ADDED)).out


@pytest.mark.parametrize(
    ("source", "kind"),
    [("{% if %}", "error"), ("{{ raise_exception('No') }}", "refused")],
)
def test_no_prompt_is_a_negative_answer(source, kind, path):
    result = cli("template", write_chat(path, source), "--json")
    assert (result.code, result.json["prompts"][0]["failure"]["kind"]) == (1, kind)
    assert cli("template", path).code == 1


def test_text_from_the_file_stays_text(path):
    write_chat(path, "\x1b[2J\n::error::a\n```\n<b>" + turns(), ADDED)
    out = cli("template", path).out
    assert "\x1b" not in out and "\n::error" not in out
    assert "\n````\n" in cli("template", path, "--markdown").out


def test_named_templates(path):
    write_chat(path, turns(), ADDED, keys={f"{KEY}.tool_use": TOOLS, f"{KEY}.rag": "R" + turns()})
    report = cli("template", path, "--json").json
    assert [prompt["key"] for prompt in report["prompts"]] == [KEY, KEY, f"{KEY}.tool_use"]
    assert report["notes"] == ["llama.cpp does not use these templates, which --name runs: rag."]
    assert cli("template", path, "--name", "rag", "--json").json["prompts"][0]["text"][0] == "R"
    assert "Did you mean rag?" in cli("template", path, "--name", "rags").refusal


def test_a_file_without_a_template_to_run(path):
    assert "no chat template" in cli("template", write_tiny("llama", path)).refusal
    assert "131,072" in cli("template", write_chat(path, "x" * 200_000)).refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("messages", [HELLO, {"model": "any", "messages": HELLO}])
def test_messages_as_they_are_saved(messages, encoding, model, ask):
    text = json.dumps(messages, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert ask(model, text.encode(encoding), "--json").json["prompts"][0]["text"] == GREETED


def test_parts_of_text_are_joined(model, ask):
    parts = [{"role": "user", "content": [{"type": "text", "text": text} for text in "ab"]}]
    assert "user\na\nb<|im_end|>" in ask(model, parts, "--json").json["prompts"][0]["text"]


def test_a_template_that_is_not_utf8_is_not_run(path):
    path.write_bytes(write_chat(path, "@@" + turns()).read_bytes().replace(b"@@{%", b"\xff\xff{%"))
    assert "UTF-8" in cli("template", path, "--json").json["prompts"][0]["failure"]["message"]


def test_messages_from_standard_input(model):
    result = process(
        "template", model, "--messages", "-", "--json", input=json.dumps(HELLO).encode()
    )
    assert result.json["prompts"][0]["text"] == GREETED
    assert "only one" in cli("template", "-", "--messages", "-").refusal


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        (b"", "not JSON"),
        (b'[{"role": "user", "content": "\xe9"}]', "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="endless"),
        (b"[" * 100 + b"]" * 100, "nested"),
        pytest.param(b" " * 2**21, "larger", id="large"),
        ([{"role": "user", "content": "\ud800"}], "not JSON"),
        ([], "no list of messages"),
        ([{"from": "human", "value": "a"}], "message 1 has no role"),
        ([*HELLO, {"role": "user"}], "message 2 has no text"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "not text"),
        ({"messages": HELLO, "tools": [{"name": "a"}]}, "named functions"),
        ({"messages": HELLO, "add_generation_prompt": "no"}, "true or false"),
        ({"messages": HELLO, "chat_template_kwargs": [1]}, "chat_template_kwargs"),
    ],
)
def test_bad_messages_get_one_line(messages, words, model, ask):
    line = ask(model, messages).refusal
    assert words in line and "chat.json" in line


def test_messages_are_never_written_over(model, ask, tmp_path):
    assert ask(model, HELLO, "-o", tmp_path / "chat.json").refusal
    assert "cannot read" in cli("template", model, "--messages", tmp_path / "absent").refusal


@pytest.mark.llama
def test_a_request_gives_llama_servers_prompt(path, ask):
    function = {"name": "f", "arguments": '{"b": "é", "a": [1.5, null]}'}
    parameters = {"type": "object", "properties": {"b": {"type": "string"}}}
    request = {
        "messages": [
            {"role": "user", "content": "a"},
            {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]},
            {"role": "tool", "content": "c", "tool_call_id": "1"},
        ],
        "tools": [{"type": "function", "function": {"parameters": parameters, "name": "f"}}],
        "chat_template_kwargs": {"enable_thinking": False},
    }
    with llama_server(write_chat(path, TOOLS, ADDED)) as prompt:
        assert ask(path, request, "--json").json["prompts"][0]["text"] == prompt(request)
