"""`python -m tests.loader compare`, with some of what we know hidden from it."""

import os
import runpy
from dataclasses import replace

import pytest

from ggufscope import architectures
from tests.loader import recording, sample, tables
from tests.loader.__main__ import main
from tests.loader.builds import CURRENT, VARIABLES, build_named
from tests.loader.judging import sound_problems, try_on
from tests.loader.layout import lay_out_to_run
from tests.loader.mutants import Mutant, mutants

pytestmark = pytest.mark.current

# With the samples that `compare` should find for them.
HIDDEN = {
    "deepseek32": sample.SHARED_EXPERTS | sample.MLA,
    "gpt2": {},
    "mamba": {},
    "olmoe": sample.EXPERTS | sample.UNGROUPED,
    "qwen3": {},
}


def compare(*flags):
    return main(["compare", os.environ[VARIABLES[CURRENT]], *map(str, flags)])


@pytest.fixture
def few_recorded(monkeypatch):
    few = {name: recording.recorded()[name] for name in ("llama", "gemma3", "eagle3")}
    monkeypatch.setattr(recording, "recorded", lambda: few)
    return few


def test_nothing_differs_from_the_current_build(few_recorded, capsys):
    assert not compare()
    assert "recorded samples: 3 of 3 run as recorded" in capsys.readouterr().out


def test_new_names_and_other_answers_are_listed(few_recorded, monkeypatch, capsys):
    monkeypatch.setattr(tables, "PRE_TOKENIZERS", tables.PRE_TOKENIZERS - {"laguna"} | {"gone"})
    monkeypatch.setattr(tables, "PROJECTOR_TYPES", tables.PROJECTOR_TYPES - {"pixtral"})
    gemma = few_recorded["gemma3"]
    few_recorded["gemma3"] = replace(gemma, facts={"plain": gemma.facts["plain"] | {"cache": 1}})
    assert compare()
    assert [line for line in capsys.readouterr().out.splitlines() if line.startswith(" ")] == [
        "  new: laguna",
        "  only in our table: gone",
        "  new: pixtral",
        "  gemma3: differs in cache",
    ]


def test_new_architectures_get_drafts_that_are_mostly_right(
    few_recorded, monkeypatch, capsys, tmp_path
):
    known = {name: spec for name, spec in architectures.all_specs().items() if name not in HIDDEN}
    monkeypatch.setattr(tables, "all_specs", lambda: known)
    monkeypatch.setattr(sample, "sample_files", dict)
    assert compare("--drafts", tmp_path)
    assert f"  new: {', '.join(HIDDEN)}\n" in capsys.readouterr().out

    drafted = {name: runpy.run_path(tmp_path / f"{name}.py")["SPECS"][0] for name in HIDDEN}
    monkeypatch.setattr(architectures, "_specs_in", lambda module: drafted)
    build, trials = build_named(CURRENT), []
    for name, keys in HIDDEN.items():
        own = sample.Sample(name, keys)
        layout = lay_out_to_run(build, own)
        assert sound_problems(try_on([build], own, Mutant("sound", name, layout.model))) == []
        trials += [try_on([build], own, m) for m in mutants(build, own, layout, seed=0, count=30)]
    wrong = [str(trial) for trial in trials if trial.disagreement]
    assert len(wrong) <= len(trials) / 20, "\n".join(wrong)


def test_a_draft_never_replaces_a_file(few_recorded, monkeypatch, tmp_path):
    monkeypatch.setattr(tables, "new_architectures", lambda build: ["qwen3"])
    (tmp_path / "qwen3.py").write_text("mine")
    compare("--drafts", tmp_path)
    assert (tmp_path / "qwen3.py").read_text() == "mine"
