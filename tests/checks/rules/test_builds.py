"""The note on what only a recent llama.cpp accepts."""

import pytest

from tests.checks.rules.test_companions import PROJECTOR, changed
from tests.support.builder import Blob, File
from tests.support.findings import check, only_fault
from tests.support.projectors import sound_projector
from tests.support.tiny import write_tiny


def notes(path):
    return [f.message for f in check(path).findings if f.rule == "needs-newer-build"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"keys": {"tokenizer.ggml.pre": "tekken-num3"}}, "no pre-tokenizer tekken-num3"),
        ({"keys": {"tokenizer.ggml.model": "hybriddna"}}, "no tokenizer hybriddna"),
        ({"sizes": {"expert_count": 513, "expert_feed_forward_length": 2}}, "at most 512 experts"),
    ],
)
def test_what_is_new_passes_with_a_note(path, changes, words):
    [note] = notes(write_tiny("qwen3moe", path, **changes))
    assert words in note
    assert check(path).ok


def test_an_old_model_gets_no_note(path):
    assert notes(write_tiny("qwen3moe", path)) == []


def test_more_experts_than_any_build_allows(path):
    write_tiny("qwen3moe", path, sizes={"expert_count": 1025, "expert_feed_forward_length": 2})
    only_fault(path, "expert-count", "error", "at most 1,024 experts")


@pytest.mark.parametrize(("type_id", "name", "size"), [(42, "Q2_0", 288), (43, "F8_E4M3", 1024)])
def test_a_new_storage_type(path, type_id, name, size):
    File({"general.architecture": "llama"}, {"t": Blob([64, 16], type_id, size)}).write(path)
    assert notes(path) == [
        f"the model needs a newer llama.cpp than b9222, which has no storage type {name}"
    ]
    assert "unknown-type" in check(path).passed


def test_projector_types(path):
    [note] = notes(changed(PROJECTOR, {"clip.projector_type": "gemma4uv"}).write(path))
    assert "no projector type gemma4uv" in note
    changed(PROJECTOR, {"clip.projector_type": "pixtra"}).write(path)
    assert "pixtral" in only_fault(path, "projector", "warning", '"pixtra"', "does not know").hint
    sound_projector("hunyuanocr").write(path)
    only_fault(path, "projector", "error", "no longer has")
