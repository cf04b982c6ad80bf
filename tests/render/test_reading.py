"""The pages as a reader uses them, on a phone and by keyboard, in Chromium and in Firefox."""

import json
from pathlib import Path

import pytest

from ggufscope.render.document import Column, Table, number
from ggufscope.render.html import html
from tests.support.browsers import ChromiumTab, chromium, firefox
from tests.support.builder import File, hole
from tests.support.running import cli

FIXTURES = Path(__file__).parents[2] / "fixtures"
BROKEN, SOUND = FIXTURES / "broken-llama.gguf", FIXTURES / "tiny-llama-F16.gguf"
COMMANDS = {
    "dump": ("dump", BROKEN),
    "check": ("check", BROKEN),
    "stats": ("stats", BROKEN),
    "diff": ("diff", BROKEN, SOUND, "--values"),
}
TENSORS = "document.querySelector('tr[id]').closest('table')"
FOCUSED = "document.activeElement"


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("chromium", marks=pytest.mark.browser),
        pytest.param("firefox", marks=pytest.mark.firefox),
    ],
)
def tab(request, tmp_path_factory):
    if request.param == "chromium":
        with chromium() as browser:
            yield ChromiumTab(browser)
    else:
        with firefox(tmp_path_factory.mktemp("profile")) as opened:
            yield opened


@pytest.fixture
def show(tab, tmp_path):
    def open_page(*arguments, width=1280):
        report = tmp_path / "report.html"
        assert cli(*arguments, "--html", "-o", report).code in (0, 1)
        tab.open(report, width, 600)

    return open_page


@pytest.fixture
def deep(tmp_path):
    """32 layers of three F32 tensors, of which `ffn_down` has 884,736 elements."""
    roles = {"attn_norm": [576], "attn_q": [576, 576], "ffn_down": [1536, 576]}
    tensors = {f"blk.{n}.{role}.weight": hole(d) for n in range(32) for role, d in roles.items()}
    return File(tensors=tensors | {"output.weight": hole([8])}).write(tmp_path / "deep.gguf")


def header(table, title):
    return f"[...{table}.tHead.rows[0].cells].find(th => th.textContent === '{title}')"


def sort(tab, table, title):
    tab.run(f"{header(table, title)}.querySelector('button').click()")


def column(tab, table, title):
    cell = f"row.cells[{header(table, title)}.cellIndex].textContent"
    return tab.run(f"[...{table}.rows].slice(1).filter(r => r.offsetHeight).map(row => {cell})")


def in_sight(tab, element):
    """Whether all four corners of an element are in the window, with nothing over them."""
    return tab.run(f"""(one => {{
        const box = one.getBoundingClientRect();
        return [box.left + 3, box.right - 3].every(x => [box.top + 3, box.bottom - 3].every(
            y => one.contains(document.elementFromPoint(x, y))));
    }})({element})""")


def test_an_infinite_error_sorts_as_the_largest(tab, show):
    show(*COMMANDS["diff"])
    assert "worst first" in tab.run("document.body.innerText")
    sort(tab, TENSORS, "Error")
    errors = column(tab, TENSORS, "Error")
    assert (errors[0], errors[-1]) == ("inf", "-")
    sort(tab, TENSORS, "Error")
    assert column(tab, TENSORS, "Error")[-3:] == ["inf", "-", "-"]
    assert "worst first" not in tab.run("document.body.innerText")


def test_sorting_goes_by_values_and_leaves_totals_last(tab, tmp_path):
    cells = [number("1.0", 1.001), "-inf", number("1.0", 1.002), "-", "2.00 KiB", "1,500", "9999"]
    rows = list(zip("abcdefT", cells, strict=True))
    report = tmp_path / "table.html"
    report.write_text(html([Table([Column("Name"), Column("N", right=True)], rows, totals=1)]))
    tab.open(report, 800, 600)
    table = "document.querySelector('table')"
    for expected in ("efcabdT", "bacfedT"):
        sort(tab, table, "N")
        assert "".join(column(tab, table, "Name")) == expected


def test_the_total_of_stats_stays_last(tab, show):
    show(*COMMANDS["stats"])
    groups = "[...document.querySelectorAll('table.data')].at(-1)"
    sort(tab, groups, "Zeros")
    assert column(tab, groups, "Group")[-1] == "All"


@pytest.mark.parametrize("width", [320, 390, 1000])
@pytest.mark.parametrize(
    ("command", "main"),
    [("dump", "Type"), ("check", "Findings"), ("stats", "RMS"), ("diff", "Error")],
)
def test_a_link_from_the_map_lands_on_a_whole_labelled_row(tab, show, command, main, width):
    show(*COMMANDS[command], width=width)
    assert tab.run("document.documentElement.scrollWidth") <= width
    tab.run("document.querySelector('[aria-label^=\"blk.3.attn_q.weight\"]').click()")
    row = "document.querySelector('tr:target')"
    value = f"{row}.cells[{header(TENSORS, main)}.cellIndex]"
    for element in (row, value, header(TENSORS, main)):
        assert in_sight(tab, element)
    assert tab.run(f"{row}.cells[0].offsetTop") == tab.run(f"{value}.offsetTop")
    if width < 1000:
        shown = f"[...{row}.cells].map(c => getComputedStyle(c, '::before').content)"
        titles = tab.run(f"[...{TENSORS}.rows[0].cells].map(th => th.textContent)")
        labels = ["none" if title in ("Tensor", main) else f'"{title}"' for title in titles]
        assert tab.run(shown) == labels


def test_bars_keep_their_length_on_the_narrowest_phone(tab, show):
    show(*COMMANDS["dump"], width=320)
    assert min(tab.run("[...document.querySelectorAll('.bar')].map(b => b.offsetWidth)")) > 250


def test_the_map_is_one_stop_and_its_focused_cell_stays_in_sight(tab, show, deep):
    show("dump", deep, width=390)
    assert "Scroll sideways" in tab.run("document.querySelector('.map').innerText")
    for _ in range(20):
        tab.press("Tab")
        if tab.run(f"{FOCUSED}.matches('.cell')"):
            break
    steps = [
        ("ArrowDown", "blk.0.attn_q.weight"),
        ("End", "blk.31.attn_q.weight"),
        *(("ArrowLeft", f"blk.{layer}.attn_q.weight") for layer in range(30, 19, -1)),
        ("ArrowDown", "blk.20.ffn_down.weight"),
        ("ArrowDown", "output.weight"),
        ("ArrowUp", "blk.0.ffn_down.weight"),
        ("ArrowRight", "blk.1.ffn_down.weight"),
    ]
    for key, name in steps:
        tab.press(key)
        assert tab.run(f"{FOCUSED}.ariaLabel").startswith(f"{name}:")
        assert in_sight(tab, FOCUSED)
        details = f"parseFloat(getComputedStyle({FOCUSED}, '::after').height) + 20"
        assert tab.run(f"{FOCUSED}.getBoundingClientRect().bottom + {details}") <= 600
    assert tab.run("[...document.querySelectorAll('.map *')].filter(e => !e.tabIndex).length") == 1
    tab.press("Enter")
    assert tab.run("document.querySelector('tr:target').cells[0].textContent") == name


def test_the_filter_reads_phrases_patterns_and_bare_numbers(tab, show, deep):
    show("dump", deep)
    bar = f"{TENSORS}.parentElement.previousElementSibling"

    def kept(query):
        typed = f"Object.assign({bar}.firstChild, {{value: {json.dumps(query)}}})"
        tab.run(f"{typed}.dispatchEvent(new Event('input'))")
        return column(tab, TENSORS, "Tensor")

    third = [f"blk.3.{role}.weight" for role in ("attn_norm", "attn_q", "ffn_down")]
    assert kept("Block 3") == kept("blk.3") == kept("f32 block 3") == third
    assert kept("block 3 DOWN") == third[2:]
    assert kept("(+") == kept("blk.*.nothing") == []
    down = [f"blk.{layer}.ffn_down.weight" for layer in range(32)]
    for query in ("blk.*.ffn_down.weight", "884736", "884,736", "F32 1536", "[1536, 576]"):
        assert kept(query) == down
    total = "32 of 97 rows · Elements 28,311,552 · Size 108.00 MiB"
    assert tab.run(f"{bar}.lastChild.value") == total


def test_the_failed_model_is_named_first_and_links_stay_within_it(tab, show):
    show("check", SOUND, FIXTURES / "tiny-llama-Q4_0.gguf", BROKEN, width=390)
    link = "document.querySelector('li a')"
    assert tab.run(f"{link}.parentElement.textContent").startswith(f"{BROKEN}: FAILED")
    assert tab.run(f"{link}.getBoundingClientRect().bottom") < 600
    tab.run(f"{link}.click()")
    assert tab.run("document.querySelector('h2:target').textContent").startswith(str(BROKEN))
    for name, rule in (("blk.3.attn_q.weight", "non-finite"), ("blk.2.ffn_up.weight", "missing")):
        tab.run(f"[...document.querySelectorAll('dd a')].find(a => a.text === '{name}').click()")
        row = tab.run("document.querySelector('tr:target').textContent")
        assert row.startswith(name) and rule in row


@pytest.mark.parametrize("command", COMMANDS)
def test_title_section_links_and_the_sign_that_headers_sort(tab, show, command):
    show(*COMMANDS[command])
    assert "broken-llama.gguf" in tab.run("document.title")
    pairs = "a => [a.text, document.querySelector(a.hash).textContent]"
    links = tab.run(f"[...document.querySelectorAll('nav a')].map({pairs})")
    assert ["Tensors", "Tensors"] in links and all(text == heading for text, heading in links)
    assert "↕" in tab.run(f"getComputedStyle({TENSORS}.querySelector('button'), '::after').content")
