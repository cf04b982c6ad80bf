"""The HTML reports in Chromium, which can also turn scripts off, print and go dark."""

import numpy as np
import pytest

from fixtures.build import broken_llama, quantized_llama, tiny_llama
from tests.support.browsers import chromium
from tests.support.builder import File, blob, hole, strings
from tests.support.running import cli

pytestmark = pytest.mark.browser

MARKUP = "<img src=//x onerror=alert(1)>\"'</script></style></title><b>&amp;"
COMMANDS = ["dump", "check", "stats", "diff"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """Opens a command's page. Any console message, dialog or other request fails the test."""
    incidents, contexts = [], []

    def open_page(command, model, **options):
        other = [tiny_llama().write(tmp_path / "other.gguf"), "--values"] * (command == "diff")
        report = tmp_path / "report.html"
        source = model.write(tmp_path / "model.gguf")
        assert cli(command, source, *other, "--html", "-o", report).code in (0, 1)
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        page.on("request", lambda r: r.url == report.as_uri() or incidents.append(r.url))
        page.goto(report.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert incidents == []


def tensor_table(page):
    return page.locator("table.data", has=page.locator("tr[id]")).last


def filter_of(table):
    return table.locator("xpath=../preceding-sibling::div[1]/input")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_cell_links_to_its_tensors_row(show, command):
    page = show(command, broken_llama())
    pairs = page.eval_on_selector_all(
        "a.cell",
        "cells => cells.map(c => [c.ariaLabel, c.textContent,"
        " document.querySelector(c.hash).cells[0].textContent])",
    )
    assert len(pairs) >= 38
    symbols = page.locator(".legend .cell").all_text_contents()
    assert len(set(symbols)) == len(symbols) > 1
    for label, symbol, name in pairs:
        assert label.startswith(f"{name}: ")
        assert symbol in symbols


def test_filter_sort_and_follow_a_link(show):
    page = show("dump", quantized_llama())
    table = tensor_table(page)
    names = table.locator("tbody tr:visible td:first-child")
    table.get_by_role("button", name="Size").click()
    assert names.all_text_contents()[:2] == ["output.weight", "token_embd.weight"]
    table.get_by_role("button", name="Size").click()
    assert "norm" in names.first.text_content()
    filter_of(table).fill("q8_0 DOWN")
    assert sorted(names.all_text_contents()) == ["blk.0.ffn_down.weight", "blk.3.ffn_down.weight"]
    page.get_by_label("blk.2.attn_v.weight:").click()
    row = page.locator("tr:target")
    assert row.text_content().startswith("blk.2.attn_v.weight")
    assert 0 <= row.bounding_box()["y"] < page.viewport_size["height"]


@pytest.mark.parametrize("action", ["hover", "focus"])
def test_details_show_without_javascript(show, action):
    page = show("dump", quantized_llama(), java_script_enabled=False)
    assert tensor_table(page).locator("tbody tr:visible").count() == 39
    assert "{% endfor %}\nassistant:" in page.locator("pre").inner_text()
    cell = page.get_by_label("blk.0.ffn_down.weight:")
    getattr(cell, action)()
    assert "Q8_0, [64, 32]" in cell.evaluate("c => getComputedStyle(c, '::after').content")


@pytest.mark.parametrize("command", COMMANDS)
def test_markup_from_a_file_stays_text(show, command):
    model = quantized_llama()
    model.keys |= {MARKUP: strings([MARKUP]), "general.name": MARKUP}
    model.keys["tokenizer.chat_template"] = MARKUP
    model.tensors[f"blk.0.{MARKUP}"] = model.tensors[f"{MARKUP}.1.x"] = blob(np.full(8, np.nan))
    page = show(command, model)
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 1)
    assert f"blk.0.{MARKUP}" in page.locator("main").inner_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_phone_width_in_light_and_dark(show, command):
    backgrounds = set()
    for scheme in ("light", "dark"):
        viewport = {"width": 360, "height": 700}
        page = show(command, broken_llama(), viewport=viewport, color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_five_thousand_tensors(show):
    names = [f"blk.{layer}.role{role}.weight" for layer in range(125) for role in range(40)]
    page = show("dump", File(tensors={name: hole([n + 1]) for n, name in enumerate(names)}))
    assert page.locator("a.cell").count() == 5000
    table = tensor_table(page)
    table.locator("button", has_text="Elements").click()
    filter_of(table).fill("role39")
    assert table.locator("tbody tr:not([hidden])").count() == 125
    assert table.locator("tbody td").first.text_content() == names[-1]


@pytest.mark.parametrize("command", COMMANDS)
def test_print_fits_a4(show, command):
    model = broken_llama()
    model.tensors |= {f"blk.{layer}.attn_q_norm.weight": blob(np.ones(8)) for layer in range(80)}
    # A4 less Chromium's margins.
    page = show(command, model, viewport={"width": 718, "height": 1000})
    page.emulate_media(media="print")
    edges = "all => all.map(one => one.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("table, pre, .bar", edges)) <= 718


@pytest.mark.parametrize("template", ["\n{{ '<a>' }}\n", "a\r\nb\x1b\u202e\n::error::##[x]"])
def test_the_copy_button_gives_the_template_exactly(show, template):
    model = quantized_llama()
    model.keys["tokenizer.chat_template"] = template
    page = show("dump", model, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == template
