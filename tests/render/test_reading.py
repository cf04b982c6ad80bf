"""The pages as a reader uses them, on a phone and by keyboard, in Chromium and in Firefox."""

import json
from pathlib import Path

import numpy as np
import pytest

from fixtures.build import quantized_llama, tiny_llama
from ggufscope.render.document import Column, Table, number
from ggufscope.render.html import html
from tests.support.browsers import ChromiumTab, chromium, firefox
from tests.support.builder import File, Quant, blob, hole, weights
from tests.support.running import cli
from tests.support.tokenized import TEMPLATE, byte_pairs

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
    blocks = "[...document.querySelectorAll('h2, h3, p')]"
    named = f"{blocks}.find(block => block.textContent.includes('{BROKEN.name}: FAILED'))"
    assert tab.run(f"{named}.getBoundingClientRect().bottom") < 600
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


def keep(tab, query):
    """Type into the filter of the tensors' table, and return the names that it keeps."""
    box = f"{TENSORS}.parentElement.previousElementSibling.firstChild"
    typed = f"Object.assign({box}, {{value: {json.dumps(query)}}})"
    tab.run(f"{typed}.dispatchEvent(new Event('input'))")
    return column(tab, TENSORS, "Tensor")


def with_text(selector, text):
    found = f"[...document.querySelectorAll('{selector}')]"
    return f"{found}.find(one => one.textContent.includes({json.dumps(text)}))"


def test_another_template_and_end_token_are_on_the_first_screen(tab, show, tmp_path):
    pair = byte_pairs()
    pair.keys |= {"eos_token_id": 3, "tokenizer.chat_template": TEMPLATE + "\n"}
    show("diff", *pair.write(tmp_path), "--no-render")
    for selector, text in [
        ("p", "Verdict"),
        ("li code", "eos_token_id"),
        ("li code", "chat_template"),
        ("pre span", "-⏎ (a newline at the end)"),
    ]:
        assert 0 < tab.run(f"{with_text(selector, text)}.getBoundingClientRect().bottom") < 600


def test_a_tensor_that_fails_within_its_allowed_error_says_by_which_test(tab, show, tmp_path):
    source = weights(256, 64)
    tuned = source + np.float32(0.02) * weights(256, 64, seed=1)
    a = File(tensors={"blk.0.w": blob(tuned, Quant.Q4_0)}).write(tmp_path / "a.gguf")
    show("diff", a, File(tensors={"blk.0.w": blob(source)}).write(tmp_path / "b.gguf"))
    [error], [allowed] = (column(tab, TENSORS, title) for title in ("Error", "Allowed"))
    assert float(error.rstrip("%")) < float(allowed.rstrip("%"))
    assert column(tab, TENSORS, "Result") == ["fails the order test"]
    proofs = f"{with_text('th', 'Inversions')}.closest('table')"
    assert int(*column(tab, proofs, "Inversions")) > 0


def test_unread_tensors_of_another_type_are_not_called_alike(tab, show, tmp_path):
    show("diff", quantized_llama().write(tmp_path / "a.gguf"), SOUND, "--no-values")
    rows = zip(*(column(tab, TENSORS, title) for title in ("A", "B", "Result")), strict=True)
    assert {(a == b, result) for a, b, result in rows} == {
        (False, "in another type"),
        (True, "with values not read"),
    }


@pytest.mark.parametrize("width", [390, 1280])
def test_sorting_from_mid_table_shows_the_first_row(tab, show, deep, width):
    show("dump", deep, width=width)
    tab.run(f"{TENSORS}.rows[60].scrollIntoView()")
    sort(tab, TENSORS, "Elements")
    assert in_sight(tab, f"{TENSORS}.tBodies[0].rows[0]")


def test_stats_sorts_by_magnitude_with_infinities_first(tab, show, tmp_path):
    values = {"a": [1, 2], "inf": [0.1, np.inf], "b": [-9, 1], "c": [-1, 5]}
    show("stats", File(tensors={n: blob(v) for n, v in values.items()}).write(tmp_path / "a.gguf"))
    for title, names in ("Abs max", "bca"), ("Abs max", "acb"), ("Max", "cab"), ("RMS", "bca"):
        sort(tab, TENSORS, title)
        assert column(tab, TENSORS, "Tensor") == ["inf", *names]


def test_stats_says_first_what_it_did_not_measure(tab, show, tmp_path):
    show("stats", SOUND, "--match", "ffn_up")
    assert in_sight(tab, with_text("dd", "35 tensors, by --match"))
    (cut := tmp_path / "cut.gguf").write_bytes(SOUND.read_bytes()[: SOUND.stat().st_size // 2])
    show("stats", cut)
    lines = tab.run("[...document.querySelectorAll('main > ul > li')].map(li => li.textContent)")
    assert ["incomplete" in line for line in lines] == [True, False]
    assert "the file ends before its data does" in lines[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_filter_finds_a_block_on_every_page(tab, show, command):
    show(*COMMANDS[command])
    third = [name for name in tiny_llama().tensors if name.startswith("blk.3.")]
    assert sorted(keep(tab, "Block 3")) == sorted(third)


def test_going_back_returns_the_focus_to_the_cell(tab, show, deep):
    show("dump", deep)
    for name in ("blk.7.attn_q.weight", "blk.9.ffn_down.weight"):
        tab.run(f"document.querySelector('[aria-label^=\"{name}\"]').focus()")
        tab.press("Enter")
        assert not tab.run(f"{FOCUSED}.matches('.cell')")
        tab.run("""new Promise(done => {
            addEventListener('hashchange', () => location.hash || setTimeout(done));
            history.back();
        })""")
        assert tab.run(f"{FOCUSED}.ariaLabel").startswith(f"{name}:")
    tab.press("ArrowRight")
    assert tab.run(f"{FOCUSED}.ariaLabel").startswith("blk.10.ffn_down.weight:")


@pytest.mark.parametrize("command", COMMANDS)
def test_no_page_scrolls_sideways_on_a_laptop(tab, show, tmp_path, command):
    name = "model.diffusion_model.double_blocks.18.img_attn.norm.query_norm.weight"
    values = -weights(256, 64).reshape(2, 2, 16, 256) / 7000
    a = File(tensors={name: blob(values, Quant.BF16), "x": hole([4096, 512])})
    b = File(tensors={name: blob(values * 3), "x": hole([4096, 512])})
    files = [a.write(tmp_path / "a.gguf"), b.write(tmp_path / "b.gguf")]
    for width in (1000, 1024, 1290):
        show(command, *files[: 1 + (command == "diff")], width=width)
        assert tab.run("document.documentElement.scrollWidth") <= width
