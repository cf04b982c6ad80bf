"""One fault in a projector gives one finding, which names its cause."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checks.rules.test_companions import changed, ones
from tests.projectors import judging
from tests.projectors.samples import SAMPLES, laid_out
from tests.support.findings import check, faults, only_fault
from tests.support.projectors import sound_projector
from tests.support.tiny import Tiny

V, DOWN = "clip.vision.", "v.blk.0.ffn_down"
BLOCK_0 = [name for name in laid_out("gemma3").tensors if ".blk.0." in name]
CASES = [
    ("pixtral", {}, {"v.token_embd.img_break": None}, "error", "missing: v.token_embd.img_break"),
    ("pixtral", {}, {"mm.1.weight": None}, "error", "missing: mm.1.weight"),
    ("pixtral", {}, {"v.pre_ln.weight": None}, "warning", "missing: v.pre_ln.weight"),
    ("pixtral", {V + "spatial_merge_size": 3}, {}, "error", "spatial_merge_size = 3"),
    ("gemma3", {}, dict.fromkeys(BLOCK_0), "error", "declares 2 blocks, but the file has 1"),
    ("gemma3", {V + "block_count": 2**32 - 1}, {}, "error", "but the file has 2"),
    ("gemma3", {V + "embedding_length": 64}, {}, "error", "as clip.vision.embedding_length = 64"),
    ("gemma3", {V + "attention.head_count": 3}, {}, "error", "the heads must divide the width"),
    ("gemma3", {"clip.use_silu": True}, {}, "error", "only one of the two may be true"),
    ("gemma3", {}, {f"{DOWN}.bias": ones(16)}, "warning", "is [16], not [32]"),
    ("gemma3", {}, {f"{DOWN}.bias": ones(32, dtype=np.float16)}, "error", "needs F32"),
    ("qwen2.5vl_merger", {V + "n_wa_pattern": None}, {}, "error", "n_wa_pattern is missing"),
    ("qwen3vl_merger", {V + "spatial_merge_size": np.int32(2)}, {}, "error", "is i32, not u32"),
    ("ultravox", {}, {"a.blk.0.attn_k.bias": ones(32)}, "error", "must not have a.blk.0.attn_k"),
    ("step3vl", {V + "patch_size": 13}, {}, "warning", "as clip.vision.patch_size = 13"),
    ("yasa2", {}, {"v.stage.0.blk.0.dw.weight": ones(4, 1, 7, 7)}, "warning", "not [7, 7, 1, 8]"),
    ("gemma3", {"clip.projector_type": "ultravox"}, {}, "error", "has no vision encoder"),
]


@pytest.mark.parametrize(("name", "keys", "tensors", "severity", "words"), CASES)
def test_one_fault_gives_one_finding(path, name, keys, tensors, severity, words):
    changed(sound_projector(name), keys, tensors).write(path)
    only_fault(path, "projector", severity, words)


def exchanged(name):
    model = laid_out(name)
    names = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    renamed = (".".join(names.get(word, word) for word in old.split(".")) for old in model.tensors)
    return replace(model, tensors=dict(zip(renamed, model.tensors.values(), strict=True)))


OLDER_FILES = pytest.mark.parametrize(("name", "runs"), [("gemma3", True), ("janus_pro", False)])


@OLDER_FILES
def test_only_older_types_may_have_up_and_down_exchanged(name, runs):
    assert (judging.findings(name, exchanged(name)) == []) == runs


@pytest.mark.llama
@OLDER_FILES
def test_libmtmd_agrees_on_that(name, runs):
    assert (judging.ask(name, exchanged(name))[0] == judging.RUNS) == runs


def test_both_encoders_of_one_file_are_checked(path):
    sight, hearing = sound_projector("qwen2.5o"), sound_projector("qwen2.5o-audio")
    both = Tiny(sight.keys | hearing.keys, sight.tensors | hearing.tensors)
    assert faults(both.write(path)) == []
    only_fault(changed(both, {}, {"mm.a.fc.bias": None}).write(path), "projector", "error", "a.fc")


def test_a_projector_without_tensors_names_the_prefix_that_the_converter_skips(path):
    Tiny(sound_projector("qwen3vl_merger").keys).write(path)
    hint = only_fault(path, "projector", "error", "has no tensors").hint
    assert "model.language_model.visual, rename that prefix to model.visual" in hint


def test_a_type_without_a_record_is_not_called_checked(path):
    changed(sound_projector("gemma3"), {"clip.projector_type": "gemma4uv"}).write(path)
    assert any(
        skip.rule == "projector" and "no spec" in skip.reason for skip in check(path).skipped
    )


@given(st.sampled_from(sorted(SAMPLES)), st.data())
def test_no_value_of_a_key_breaks_the_check(name, data):
    model = laid_out(name)
    key = data.draw(st.sampled_from([key for key in model.keys if key.startswith("clip.")]))
    value = data.draw(st.sampled_from([0, 1, 2**32 - 1, "x", 0.5, [2**31 - 1, -5], ["x"], True]))
    found = judging.findings(name, replace(model, keys=model.keys | {key: value}))
    assert all(len(message) < 1500 for _, message in found)
