import io
import json
import re
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from ggufscope.render import ci
from ggufscope.render.csv import csv_text
from ggufscope.render.document import (
    Bullets,
    CodeBlock,
    Column,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    code,
)
from ggufscope.render.escape import no_ci_commands, visible
from ggufscope.render.html import html
from ggufscope.render.json import json_text
from ggufscope.render.markdown import markdown
from ggufscope.render.terminal import print_document

PIECES = [*"`|\\*_~[]()<>&#!-+=:1. a\n\r\x1b\x00\x9b\u202e\udce2", "```", "<b>", "&lt;", "[red]"]
anything = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
hostile = anything.filter(lambda text: no_ci_commands(text) == text)
COMMAND_PIECES = ["::error::x", "##[error]", "##vso[task.x]", "word " * 3, *":#[ \n\t\xa0"]
commands = st.lists(st.sampled_from(COMMAND_PIECES), min_size=1, max_size=6).map("".join)


class Outline(HTMLParser):
    """A page's tags, and the text of each."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        if data.strip() and self.tags[-1:] not in (["style"], ["script"]):
            self.texts.append(data.strip())


def document(text):
    table = Table((Column("A"), Column("B")), [(text, code(text))])
    return [Heading(text), Paragraph(text), Bullets([text]), table]


def rendered(blocks):
    return Outline(MarkdownIt().enable(["table", "strikethrough"]).render(markdown(blocks)))


@given(hostile.filter(str.strip))
@example("1) a")
@example("- a")
@example("--")
@example("a\\|b")
@settings(max_examples=300)
def test_markdown_keeps_text_as_text(text):
    page, shown = rendered(document(text)), visible(text).strip()
    assert page.tags == rendered(document("plain")).tags
    assert page.texts == [shown, shown, shown, "A", "B", shown, shown]


def test_a_fence_outlasts_any_run_of_backticks():
    page = rendered([CodeBlock("a\n````\n<b>|"), Paragraph("after")])
    assert (page.tags, page.texts) == (["pre", "code", "p"], ["a\n````\n<b>|", "after"])


@given(hostile.filter(str.strip))
def test_html_keeps_text_as_text(text):
    page = Outline(html([*document(text), CodeBlock(text)]))
    assert page.tags == Outline(html([*document("plain"), CodeBlock("plain")])).tags
    assert page.texts.count(visible(text).strip()) >= 6


@given(hostile)
def test_a_terminal_gets_no_control_characters(text):
    out = io.StringIO()
    print_document(document(text), Console(file=out, force_terminal=True, color_system=None))
    assert out.getvalue().replace("\n", "").isprintable()
    assert visible(text).strip() in out.getvalue()


@given(hostile)
def test_json_is_utf8_and_spells_out_invalid_bytes(text):
    assert json.loads(json_text(text).encode()) == text.replace("\udce2", "\\xe2")


@given(hostile)
def test_junit_stays_well_formed(text):
    xml = ci.junit("check", [(text, [ci.TestCase("rule", [text], [text], [])])])
    assert ElementTree.fromstring(xml.encode()).find(".//failure").get("message") == visible(text)


@given(hostile)
def test_an_annotation_stays_one_command(text):
    line = ci.annotation("error", f"a,b:%{text}", "rule", [text, "next"])
    assert re.fullmatch(r"::error file=a%2Cb%3A%25[^:,\n]*,title=rule::[^\r\n]*%0Anext\n", line)


@given(commands, st.integers(12, 40))
@example("::error::x", 20)
@example("word word word ::error::x", 16)
@example("###[error]", 20)
@settings(max_examples=60)
def test_no_writer_gives_a_ci_runner_a_command(text, width):
    split = Paragraph((code(text[:1]), text[1:]))
    blocks = [*document(text), split, CodeBlock(text), Facts([("", text)])]
    outputs = [markdown(blocks), html(blocks), csv_text([text], [[text]]), json_text(text)]
    for terminal in (True, False):
        out = io.StringIO()
        console = Console(file=out, force_terminal=terminal, color_system=None, width=width)
        print_document(blocks, console)
        outputs.append(out.getvalue())
    for line in "\n".join(outputs).splitlines():
        assert not line.lstrip().startswith("::")
        assert "##[" not in line and "##vso[" not in line
    assert json.loads(json_text(text)) == text


@given(anything.filter(str.strip))
@example("javascript:alert(1)")
@example("//host/x")
@example("Q4 (new)/a#b?.gguf")
def test_a_link_to_a_file_stays_relative(path):
    blocks = [Paragraph(Span("file", path=path))]
    for page in (MarkdownIt().render(markdown(blocks)), html(blocks)):
        scheme, host, place, *rest = urlsplit(re.search('<a href="(.*?)">file</a>', page)[1])
        assert (scheme, host, rest) == ("", "", ["", ""])
        assert unquote(place, errors="surrogateescape") == path.lstrip("/")
