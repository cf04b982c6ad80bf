import re
from pathlib import Path
from urllib.parse import unquote

import gguf
import numpy as np
import pytest
from markdown_it import MarkdownIt

from ggufscope.describe.card import Linker
from ggufscope.sources.local import LocalSource
from tests.support.builder import File, Quant, blob, f32, hole, llama, u32
from tests.support.places import hub, server, store  # noqa: F401
from tests.support.running import cli, process

START, END = "<!-- ggufscope:start -->", "<!-- ggufscope:end -->"


def quant(kind, label, name="Tiny"):
    model = llama()
    model.keys |= {"general.name": name, "general.file_type": u32(label)}
    for tensor, old in model.tensors.items():
        if old.dims[1:]:
            model.tensors[tensor] = blob(
                np.frombuffer(old.data, "f4").reshape(old.dims[::-1]), kind
            )
    return model


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "private" / "release"
    quant(Quant.F32, 0).write_shards(folder / "F32", [6, 6], "m (new)-F32")
    quant(Quant.Q8_0, 7).write(folder / "m (new)-Q8_0.gguf")
    small = quant(Quant.Q4_0, 2)
    small.keys["quantize.imatrix.file"] = str(tmp_path / "private/imatrix.gguf")
    small.write(folder / "m (new)-Q4_0.gguf")
    File({"general.type": "imatrix"}, {"x.counts": hole([1])}).write(folder / "imatrix.gguf")
    File({"general.architecture": "clip"}, {"v.x": hole([64])}).write(folder / "mmproj.gguf")
    return folder


LINKS = [
    "m (new)-Q4_0.gguf",
    "m (new)-Q8_0.gguf",
    "F32/m (new)-F32-00001-of-00002.gguf",
    "F32/m (new)-F32-00002-of-00002.gguf",
    "imatrix.gguf",
    "mmproj.gguf",
]


def links(text):
    page = MarkdownIt().enable("table").render(text)
    return [unquote(link) for link in re.findall(r'<a href="(.*?)"', page)]


def test_the_model_once_then_quants_by_size_then_the_rest(release):
    text = cli("card", release).out
    assert (links(text), text.count("Architecture")) == (LINKS, 1)
    assert text.index("m (new)-F32") < text.index("Other files") < text.index("Importance matrix")
    report = cli("card", release, "--json", "--context", "1k")
    assert "private" not in text + report.out
    quants = report.json["models"][0]["quants"]
    assert [(q["file_type"], q["imatrix"]) for q in quants] == [
        ("Q4_0", True),
        ("Q8_0", False),
        ("F32", False),
    ]
    assert quants[2]["bytes"] == sum(p.stat().st_size for p in release.glob("F32/*"))
    weights = sum(t.n_bytes for t in gguf.GGUFReader(release / LINKS[0]).tensors)
    assert quants[0]["memory_bytes"] == weights + 1024 * 2 * 16 * 2


def test_a_hub_repo_gives_the_same_card(release, hub):  # noqa: F811
    hub.create("o/r", {link: (release / link).read_bytes() for link in LINKS})
    assert cli("card", "hf://o/r").out == cli("card", release, "--repo", "o/r").out
    assert links(cli("card", "hf://o/r:F32").out) == LINKS[2:4]


def test_links_never_climb_through_other_folders(release, tmp_path):
    for place, prefix in (("private/release", ""), ("private/docs", "../release/"), ("a/b", "")):
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        cli("card", release, "-o", card := tmp_path / place / "card.md")
        assert links(card.read_text()) == [prefix + link for link in LINKS]
    assert links(cli("card", release / LINKS[0], release / LINKS[2]).out) == [LINKS[0], *LINKS[2:4]]
    far = quant(Quant.Q8_0, 7, name=str(tmp_path / "Other")).write(tmp_path / "a/b/o.gguf")
    text = cli("card", release, far).out
    assert (text.count("Architecture"), tmp_path.name in text) == (2, False)
    assert sorted(links(text)) == sorted([*LINKS, "o.gguf"])


def test_a_model_in_ollama_has_its_name_and_no_link(release, store):  # noqa: F811
    store.add(model=(release / LINKS[0]).read_bytes())
    text = cli("card", "ollama://").out
    assert ("ollama://tiny" in text, links(text), str(store.folder) in text) == (True, [], False)
    for command in ("dump", "stats", "memory"):
        assert "ollama://tiny" in cli(command, "ollama://tiny").out.splitlines()[0]


def test_a_pipe_has_no_link(release):
    text = process("card", "-", input=(release / LINKS[0]).read_bytes()).out
    assert ("Q4_0" in text, links(text)) == (True, [])


def test_the_error_is_that_of_all_the_weights(release, path):
    def values(file):
        tensors = gguf.GGUFReader(file).tensors
        return np.concatenate([gguf.dequantize(t.data, t.tensor_type).ravel() for t in tensors])

    exact = values(quant(Quant.F32, 0).write(path))
    error = np.linalg.norm(values(release / LINKS[0]) - exact) / np.linalg.norm(exact)
    quants = cli("card", release, "--reference", path, "--json").json["models"][0]["quants"]
    assert (quants[0]["relative_error"], quants[2]["relative_error"]) == (
        pytest.approx(error, 1e-4),
        0,
    )
    text = cli("card", release, "--reference", path).out
    assert (f"{error:.2%}" in text, "not perplexity" in text) == (True, True)
    assert str(path.parent) not in text


def test_no_error_is_given_for_part_of_a_model(release, path):
    reference = llama()
    del reference.tensors["output.weight"]
    result = cli("card", release / LINKS[0], "--reference", reference.write(path), "--json")
    assert result.json["models"][0]["quants"][0]["relative_error"] is None
    assert "could not all be compared" in result.err


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_update_keeps_every_other_byte(release, mark, newline):
    quant(Quant.Q8_0, 7, name=f"\n{END}\n").write(release / "odd.gguf")
    before, after = f"{mark}{START}{newline}", f"  {END} {newline}Café\x0c\n\r\nend"
    readme = release / "README.md"
    readme.write_bytes(f"{before}old{newline}{after}".encode())
    card = f"\n{cli('card', release).out}\n".replace("\n", newline)
    for _ in range(2):
        assert cli("card", release, "--update", readme).code == 0
        assert readme.read_bytes().decode() == before + card + after


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# Title\n", f"no line that is only {START}"),
        (f"{START}\n".encode(), f"no line that is only {END}"),
        (f"{START}\n{END}\n{START}\n{END}".encode(), "more than once, on lines 1, 3"),
        (f"{END}\n{START}\n".encode(), "comes before"),
        (f"{START}\n{END}\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_update_changes_nothing_without_one_pair_of_markers(release, content, words):
    (readme := release / "README.md").write_bytes(content)
    assert words in cli("card", release, "--update", readme).refusal
    assert readme.read_bytes() == content


def test_a_card_has_no_gaps(release, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    assert "no GGUF file" in cli("card", empty).refusal
    assert "no such file" in cli("card", release, "--update", empty / "README.md").refusal
    other = quant(Quant.F32, 0).write_shards(tmp_path / "other", [4, 4, 4])[1]
    other.replace(release / LINKS[3])
    assert "one llama-gguf-split run" in cli("card", release).refusal
    (release / LINKS[3]).unlink()
    assert "00002-of-00002" in cli("card", release).refusal


def test_a_quant_that_is_not_as_described_is_named(release):
    stale = quant(Quant.F32, 0)
    stale.keys |= {"llama.rope.freq_base": f32(5e5), "tokenizer.ggml.eos_token_id": u32(5)}
    stale.keys["general.description"] = "the largest file" * 1000
    stale.write(release / "m (new).gguf")
    [model] = cli("card", release, "--json").json["models"]
    assert model["hyperparameters"]["rope.freq_base"] == 10000
    differences = [quant["differs"] for quant in model["quants"]]
    assert differences == [[], [], [], ["rope.freq_base", "special_tokens"]]
    note = "`m (new).gguf` differs from the description above in: RoPE base, Special tokens."
    assert note in cli("card", release).out


def test_a_context_beyond_the_trained_one_is_said_to_be(release):
    assert "longer than the 128 tokens" in cli("card", release, "--context", "129").out
    assert "longer than" not in cli("card", release, "--context", "128").out


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Merged from /home/me/my runs/step-3", "Merged from step-3"),
        ("file:///home/me/step-3/", "step-3"),
        (r"Tuned (C:\Users\me\step-3)", "Tuned (step-3)"),
        ("~me/runs/step-3", "step-3"),
        ("../runs/step-3", "step-3"),
        ("owner/model", "owner/model"),
        ("Base / Chat", "Base / Chat"),
    ],
)
def test_a_path_in_a_name_loses_its_folders(path, name, shown):
    assert cli("card", quant(Quant.Q8_0, 7, name).write(path)).out.startswith(f"## `{shown}`")


def test_no_link_leads_into_ollamas_store(release, store):  # noqa: F811
    model, projector = ((release / LINKS[n]).read_bytes() for n in (0, -1))
    store.add(model=model, projector=projector)
    assert sorted(links(cli("card", release, "ollama://").out)) == sorted(LINKS)


def test_the_top_of_the_file_system_joins_no_folders(release):
    top = Path(*release.parts[:2])
    for card in (top.with_name("card.md"), top.with_name("out") / "card.md"):
        link = Linker([str(top)], card).link(LocalSource(release / LINKS[0]))
        assert link == (release / LINKS[0]).relative_to(top).as_posix()


def test_the_separator_is_spelt_as_in_english(path):
    model = quant(Quant.Q8_0, 7)
    model.keys["tokenizer.ggml.seperator_token_id"] = u32(2)
    assert "separator 2" in cli("card", model.write(path)).out
