import re

from fixtures.build import broken_llama, tiny_llama
from ggufscope.describe.model_map import map_blocks
from ggufscope.render.document import (
    CodeBlock,
    Column,
    Heading,
    LazyRows,
    Paragraph,
    Span,
    Table,
    code,
)
from ggufscope.render.html import fragment, html, html_bytes
from ggufscope.render.pictures import MapCell, Mark
from tests.support.running import cli

NAMES = ["blk.1.up.weight", "blk.10.up.weight", "output.weight", "is"]
TABLE = Table([Column("Tensor")], [[code(name)] for name in NAMES], NAMES)


def test_a_message_links_whole_names_and_folded_ones():
    text = "blk.{10-12}.up.weight is like output.weight. Not attn_output.weight or blk.2.up.weight"
    paragraph = re.search("<p>(.*)</p>", html([Paragraph(text), TABLE]))[1]
    assert re.findall('<a href="#(.*?)">(.*?)</a>', paragraph) == [
        ("row-1-1", "blk.{10-12}.up.weight"),
        ("row-1-2", "output.weight"),
    ]
    assert re.sub("<.*?>", "", paragraph) == text


def test_a_name_does_not_link_into_another_models_table():
    page = [Heading("A", anchor="a"), Paragraph(NAMES[0]), Heading("B", anchor="b"), TABLE]
    assert f"<p>{NAMES[0]}</p>" in html(page)


def test_lazy_rows_give_the_same_page():
    names = [f"é{n}" for n in range(600)]
    rows = LazyRows(names, lambda name: [code(name)])
    lazy = Table([Column("Name")], rows, totals=2)
    page = html([lazy._replace(rows=[[code(name)] for name in names])])
    assert html_bytes([lazy]) == page.encode()
    assert re.findall("<td.*?<code>(.*?)<", page) == names
    assert (rows[3], list(rows[-1:])) == ([code("é3")], [[code("é599")]])


def test_a_columns_title_cannot_leave_its_style_rule():
    page = html([Table([Column("Name"), Column('"}</style><b>')], [["a", "b"]])])
    assert page.count("</style>") == 1 and "<b>" not in page


def test_a_fragment_touches_nothing_outside_itself():
    mark = Mark("F", "F32", "#cccccc")
    picture = map_blocks("types", [MapCell(name, mark, "<b>") for name in NAMES], [mark])
    link = Paragraph((Span("top", link="top"), f" {NAMES[0]}"))
    text = fragment([Heading("T", anchor="top"), link, *picture, TABLE, CodeBlock("<script>")])
    assert text.startswith('<div class="ggufscope ') and text.endswith("</div>")
    assert not re.search(r"<(script|html|body|head|link|nav|b)\b| (id|href|src)=", text)
    assert f'title="{NAMES[0]}: &lt;b&gt;"' in text and "&lt;script&gt;" in text
    rules = re.search("<style>(.*)</style>", text, re.DOTALL)[1]
    selectors = [re.sub(r"\(.*?\)", "", found) for found in re.findall(r"([^{}]+)\{", rules)]
    assert selectors
    assert all(one.strip().startswith(".ggufscope ") and "," not in one for one in selectors)


def test_a_diff_of_very_many_tensors_lists_the_worst_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("ggufscope.compare.page.MOST_TENSORS", 3)
    pair = broken_llama().write(tmp_path / "a.gguf"), tiny_llama().write(tmp_path / "b.gguf")
    short, full = (cli("diff", *pair, "--values", "--html", *more).out for more in ([], ["--full"]))
    assert "Only the worst 3 of 39 tensors" in short and "Only the worst" not in full
    assert re.findall("<tr id=.*?<code>(.*?)<", short) == [
        "blk.1.ffn_down.weight",
        "blk.3.attn_q.weight",
        "blk.2.ffn_up.weight",
    ]
    assert (full.count("<tr id="), full.count('<a class="cell"')) == (39, 39)
