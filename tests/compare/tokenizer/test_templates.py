"""A template that differs only in spelling, against one that gives another prompt."""

import pytest

from ggufscope.compare.tokenizer.templates import compare_template_keys
from ggufscope.model.model import Model
from tests.support.chat import write_chat
from tests.support.chat_templates import ADDED, PROMPT, TOOLS, turns

KEY = "tokenizer.chat_template"
RARE = "{% if documents %}Sources: {{ documents }}{% endif %}"
RESPELLED = """\
{# The same, laid out. #}
{% for message in messages %}
    {{- "<|im_start|>" ~ message["role"] }}
{{ message["content"] }}{{ eos_token }}
{% endfor %}
"""
PAIRS = {
    "layout and names": (turns(), RESPELLED + PROMPT, "matches", "only in spelling"),
    "line ends": (TOOLS, TOOLS.replace("\n", "\r\n"), "matches", "only in spelling"),
    "beside a rare branch": (RARE + turns(), RARE + RESPELLED + PROMPT, "matches", "spelling"),
    "a built-in name": ("chatml", turns(), "matches", "spelling"),
    "a line break": (turns(), turns("<|im_end|>\\n"), "differs", 'first for "plain"'),
    "trimming": (turns(), turns(text="m.content | trim"), "differs", "1 of 11"),
    "old thoughts": (
        turns(),
        turns(text="m.content.split('</think>')[-1]"),
        "differs",
        "past reasoning",
    ),
    "other text": (turns(), turns(text="m.content.replace('\\r', '')"), "not-verified", "'\\r'"),
    "a cut": (turns(text="m.content[:2000]"), turns(), "not-verified", "2000"),
    "a new case": (
        turns(),
        turns(text="m.content * (m.role != 'critic') | int"),
        "not-verified",
        "'critic'",
    ),
    "a lookup": (turns(), turns(text="m.get('content', '')"), "matches", "spelling"),
    "tool calls": (TOOLS, TOOLS.replace("<call>", "<tool>"), "differs", 'first for "tools"'),
    "thinking": (TOOLS, TOOLS.replace("<think></think>", ""), "differs", "no thinking"),
    "a refusal": (turns(), "{{ raise_exception('No') }}", "differs", "another prompt"),
    "a gap": (turns(), "{{ '' | wordwrap }}" + turns(), "differs", "only the one in B"),
    "no Jinja": (turns(), "{% if %}", "differs", "does not parse"),
    "in a rare branch": (
        RARE + turns(),
        RARE.replace("So", "so") + turns(),
        "not-verified",
        "none",
    ),
    "a limit": (turns(), "{{ 'a' * 2000000 }}", "not-verified", "characters"),
}


def judged(folder, *sources, render=True):
    a, b = (write_chat(folder / f"{n}.gguf", text, ADDED) for n, text in enumerate(sources))
    with Model.open(a) as ours, Model.open(b) as theirs:
        [item] = compare_template_keys(ours, theirs, ["general.name", KEY], render)
    return item


@pytest.mark.parametrize("name", PAIRS)
def test_verdicts(name, tmp_path):
    a, b, verdict, words = PAIRS[name]
    item = judged(tmp_path, a, b)
    assert item.verdict == verdict and words in item.message, item


def test_the_prompts_that_differ_are_shown(tmp_path):
    lines = judged(tmp_path, turns(), turns(" <|im_end|>")).text_diff.splitlines()
    assert {"-Lagos is one.<|im_end|>", "+Lagos is one. <|im_end|>"} <= set(lines)
