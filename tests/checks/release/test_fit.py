"""Companions against their model, with llama.cpp as the judge of each error."""

import re
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ggufscope
from ggufscope.architectures.projectors import NEW_PROJECTOR_TYPES, OUTPUTS
from ggufscope.model.model import Model
from tests.checks.rules.test_companions import ADAPTER, CONTROL, PROJECTOR, Q, changed, ones
from tests.support.findings import faults, only_fault
from tests.support.llama import prefix, run_llama
from tests.support.places import hub, server  # noqa: F401
from tests.support.projectors import bare_projector, complete, load_projector
from tests.support.quantizing import write_wide
from tests.support.releases import by_file, faults_by_file, skips, the_fault, write_quants
from tests.support.running import cli, process
from tests.support.tiny import Tiny, build_tiny, write_tiny

FAR = "blk.9.attn_q.weight"
EXPERTS = "blk.0.ffn_up_exps.weight"
STEERING = changed(CONTROL, tensors={"direction.2": None, "direction.3": None})
NARROW = changed(ADAPTER, tensors={f"{Q}.lora_a": ones(4, 64)})


def pair(name, a, b):
    return changed(ADAPTER, tensors={f"{name}.lora_a": ones(*a), f"{name}.lora_b": ones(*b)})


def projector(width, kind="idefics3"):
    output = {"mm.model.fc.weight": ones(width, 128)}
    return changed(PROJECTOR, {"clip.projector_type": kind}, output)


def imatrix_of(model):
    keys = {"general.type": "imatrix", "imatrix.datasets": ["a.txt"]}
    found = Tiny(keys | {"imatrix.chunk_count": 2, "imatrix.chunk_size": 64})
    for name, values in model.tensors.items():
        if name.startswith("blk.") and values.ndim > 1:
            experts = len(values) if values.ndim == 3 else 1
            found.tensors[f"{name}.in_sum2"] = ones(experts, values.shape[-1])
            found.tensors[f"{name}.counts"] = np.ones((experts, 1), np.float32)
    return found


def with_prediction_block():
    trunk = [name.split(".", 2)[2] for name in build_tiny("glm4").tensors if "blk.0." in name]
    own = [f"nextn.{role}.weight" for role in ("eh_proj", "enorm", "hnorm")]
    return build_tiny("glm4-mtp", extras=[*trunk, *own])


def without(imatrix, name):
    return changed(imatrix, tensors=dict.fromkeys((f"{name}.in_sum2", f"{name}.counts")))


IMATRIX = imatrix_of(build_tiny("llama"))
UNFIT_ADAPTERS = [
    (changed(ADAPTER, {"general.architecture": "qwen2"}), 'architecture is "qwen2"'),
    (NARROW, "is [128, 128] in base.gguf, but its pair makes [64, 128]"),
    (pair(Q, (4, 128), (64, 4)), "makes [128, 64]"),
    (pair("token_embd.weight", (300, 4), (128, 4)), "makes [128, 300]"),
    (pair(FAR, (4, 128), (128, 4)), f"no tensor for: {FAR}"),
    (pair("blk.0.ssm_in.weight", (4, 128), (128, 4)), "no tensor for: blk.0.ssm_in"),
]
SHORT_STEERING = changed(STEERING, tensors={"direction.1": ones(64)})
UNFIT = [
    *((model, "error", words) for model, words in UNFIT_ADAPTERS),
    (projector(64), "error", "output is 64 wide, but base.gguf takes 128"),
    (SHORT_STEERING, "error", "64 values, but base.gguf takes 128"),
    (CONTROL, "warning", "has 2 blocks, so llama.cpp ignores: direction.{2-3}"),
    (changed(STEERING, {"controlvector.model_hint": "qwen2"}), "warning", "qwen2"),
    (changed(IMATRIX, tensors={f"{Q}.in_sum2": ones(1, 64)}), "error", "sums are [64, 1]"),
    (without(IMATRIX, Q), "warning", f"lacks 1 tensor of base.gguf: {Q}"),
    (imatrix_of(build_tiny("llama", sizes={"block_count": 3})), "warning", "no tensor for: blk.2"),
]


@pytest.fixture
def base(tmp_path):
    return write_tiny("llama", tmp_path / "base.gguf")


def program(name, *arguments):
    command = [prefix() / "bin" / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


@pytest.mark.parametrize(
    "good",
    [
        ADAPTER,
        projector(128),
        IMATRIX,
        STEERING,
        changed(STEERING, {"controlvector.model_hint": "mistral"}),
    ],
)
def test_what_fits_passes_and_alone_it_is_not_checked(good, base, path):
    found = by_file(good.write(path), "--base", base)[path.name]
    assert (found["ok"], "base-model" in found["passed"]) == (True, True)
    assert "--base" in skips(by_file(path)[path.name])["base-model"]


@pytest.mark.parametrize(("model", "severity", "words"), UNFIT, ids=[c[2] for c in UNFIT])
def test_what_does_not_fit_the_model_beside_it(model, severity, words, base, path):
    model.write(path)
    assert the_fault([path.parent], path.name, "base-model", words)["severity"] == severity
    assert not ggufscope.check(path, base=base, strict=True, select=["non-finite"])


def test_the_quants_of_one_model_are_one_base_and_two_models_are_none(tmp_path):
    write_quants(tmp_path, "Q8_0 F16")
    write_quants(tmp_path / "Q4_0", "Q4_0")
    NARROW.write(tmp_path / "a.gguf")
    the_fault([tmp_path], "a.gguf", "base-model", "m-F16.gguf")
    [other] = write_quants(tmp_path, "Q8_0", stem="other")
    assert "2 different models" in skips(by_file(tmp_path)["a.gguf"])["base-model"]
    the_fault([tmp_path, "--base", other], "a.gguf", "base-model", other.name)


def test_a_companion_is_not_blamed_for_a_faulty_quant(tmp_path):
    write_quants(tmp_path, "F16", build_tiny("llama", keys={"embedding_length": 64}))
    write_quants(tmp_path, "Q8_0 Q4_0")
    projector(128).write(tmp_path / "mmproj.gguf")
    assert set(faults_by_file(tmp_path)) == {"m-F16.gguf"}


def test_a_model_in_another_folder_counts_only_if_both_were_named(tmp_path, base):
    (tmp_path / "other").mkdir()
    lora = NARROW.write(tmp_path / "other/lora.gguf")
    assert faults_by_file(tmp_path) == {}
    the_fault([lora, base], lora.name, "base-model")


def test_a_hub_repo_is_judged_by_its_headers(base, path, hub):  # noqa: F811
    hub.create("org/m", [base, projector(64).write(path)])
    the_fault(["hf://org/m"], path.name, "base-model", "64 wide")
    the_fault([path, "--base", "hf://org/m/base.gguf"], path.name, "base-model", "64 wide")


def test_a_base_that_cannot_be_used_or_is_not_used_is_refused(base, path):
    ADAPTER.write(path)
    assert "needs a model" in cli("check", path, "--base", path).refusal
    assert "folder" in cli("check", path, "--base", path.parent).refusal
    assert "no such file" in cli("check", path, "--base", path.with_name("x")).refusal
    idle = cli("check", base, "--base", base)
    assert (idle.code, "--base: no file was checked against" in idle.err) == (2, True)


def test_either_file_may_come_through_a_pipe(base, path):
    NARROW.write(path)
    assert "makes [64, 128]" in process("check", "-", "--base", base, input=path.read_bytes()).out
    assert "makes [64, 128]" in process("check", path, "--base", "-", input=base.read_bytes()).out


@settings(max_examples=12)
@given(st.integers(0, 5), st.integers(24, 2**16), st.integers(0, 255))
def test_one_damaged_header_in_a_release_breaks_no_run(tmp_path, which, at, byte):
    model = build_tiny("llama", sizes={"block_count": 1})
    files = write_quants(tmp_path, "F16 Q4_0", model)
    for number, companion in enumerate((ADAPTER, IMATRIX, CONTROL, projector(128))):
        files.append(companion.write(tmp_path / f"{number}.gguf"))
    with Model.open(files[which]) as sound:
        end = sound.header.end
    data = bytearray(files[which].read_bytes())
    data[end - 1 - at % 700 if at % 2 else at % 700] = byte  # the keys or the tensor table
    files[which].write_bytes(data)
    assert len(by_file(tmp_path)) == len(files)


def test_an_unknown_output_width_is_no_pass(base, path):
    found = by_file(projector(64, "future").write(path), "--base", base)[path.name]
    assert "is not known" in skips(found)["base-model"]


def test_without_a_base_an_adapter_is_held_to_its_architecture(path):
    only_fault(UNFIT_ADAPTERS[-1][0].write(path), "adapter", "warning", "llama does not have")


def test_blocks_that_never_run_are_only_a_note_for_an_imatrix(tmp_path, path):
    model = with_prediction_block()
    model.write(tmp_path / "base.gguf")
    trunk = {name: values for name, values in model.tensors.items() if "blk.2." not in name}
    imatrix_of(Tiny({}, trunk)).write(path)
    [found] = by_file(tmp_path)[path.name]["findings"]
    assert (found["severity"], "blk.2." in found["message"]) == ("note", True)


def test_experts_that_were_never_used_are_named(path):
    imatrix = imatrix_of(build_tiny("llama-moe"))
    assert "unused-experts" in by_file(imatrix.write(path))[path.name]["passed"]
    for part in ("counts", "in_sum2"):
        imatrix.tensors[f"{EXPERTS}.{part}"][[1, 3]] = 0
    words = f"ids 1, 3 (of 4 experts) in {EXPERTS}"
    only_fault(imatrix.write(path), "unused-experts", "warning", words)
    assert "unused-experts" in skips(by_file(path, "--no-data")[path.name])


def test_a_reranker_needs_a_head(path):
    ranks = {"pooling_type": 4}
    only_fault(write_tiny("bert", path, keys=ranks), "ranking-head", "error", "pooling_type is 4")
    assert faults(write_tiny("bert", path, keys=ranks, extras=["cls.output.weight"])) == []


@pytest.mark.llama
def test_llama_cpp_scores_with_one_value_of_the_embedding_if_there_is_no_head(path):
    def first_value(pooling):
        write_tiny("bert", path, keys={"pooling_type": pooling})
        flags = ["-p", "a b", "-t", 1, "--embd-normalize", -1, "--embd-output-format", "array"]
        # It prints from a thread, and on a busy machine sometimes exits before that has run.
        logs = (program("llama-embedding", "-m", path, *flags)[1] for _ in range(40))
        return float(next(filter(None, (re.search(r"\[\[(-?\d+\.\d{7})", log) for log in logs)))[1])

    assert first_value(4) == pytest.approx(first_value(2), abs=1e-4)  # 2 takes the first token


@pytest.mark.llama
def test_llama_cpp_refuses_each_adapter(base, path):
    for model, words in UNFIT_ADAPTERS:
        assert run_llama(base, lora=model.write(path)).outcome == "refused", words


@pytest.mark.llama
@pytest.mark.parametrize("experts", [2, 4])
def test_llama_cpp_agrees_on_an_adapter_for_experts(tmp_path, path, experts):
    moe = write_tiny("llama-moe", tmp_path / "base.gguf")
    pair(EXPERTS, (experts, 4, 128), (experts, 96, 4)).write(path)
    assert run_llama(moe, lora=path).sound == ggufscope.check(path, base=moe).ok == (experts == 4)


@pytest.mark.llama
def test_llama_cpp_agrees_on_control_vectors(base, path):
    for model in (STEERING, CONTROL, SHORT_STEERING):
        flags = ["-p", "a", "-n", 1, "-t", 1, "-c", 64, "--control-vector", model.write(path)]
        code, log = program("llama-completion", "-m", base, *flags)
        refused = code != 0 or "n_embd does not match" in log
        assert refused == (not ggufscope.check(path, base=base)) == (model is SHORT_STEERING), log


@pytest.mark.llama
@pytest.mark.parametrize("build", [lambda: build_tiny("llama-moe"), with_prediction_block])
def test_what_llama_imatrix_makes_passes(tmp_path, path, build):
    model, text = build().write(tmp_path / "base.gguf"), tmp_path / "text"
    text.write_text("".join(f"Line {number} of a Short text!\n" for number in range(40)))
    flags = ["-f", text, "-c", 64, "--chunks", 4, "-t", 1, "-o", path]
    code, log = program("llama-imatrix", "-m", model, *flags)
    assert code == 0, log[-600:]
    assert ggufscope.check(path, base=model, strict=True, require_complete=True)


@pytest.mark.llama
def test_llama_quantize_agrees_on_importance_matrices(tmp_path, path):
    source = write_wide("llama", tmp_path / "base.gguf", block_count=1)
    sizes = {"embedding_length": 256, "feed_forward_length": 256, "block_count": 1}
    whole = imatrix_of(build_tiny("llama", sizes=sizes))

    def log(imatrix, label):
        out = tmp_path / "out.gguf"
        code, text = program("llama-quantize", "--imatrix", imatrix.write(path), source, out, label)
        return text if code else "", [
            f.severity for f in ggufscope.check(path, base=source).findings
        ]

    assert log(whole, "Q2_K_S") == ("", [])
    assert log(without(whole, Q), "Q4_K_M") == ("", ["warning"])
    assert "importance matrix" in log(without(whole, Q), "Q2_K_S")[0]
    text, severities = log(changed(whole, tensors={f"{Q}.in_sum2": ones(1, 64)}), "Q4_K_M")
    assert ("different from tensor size" in text, severities) == (True, ["error"])


# DeepSeek-OCR's loader asks for 183 tensors, one at a time.
TYPES = [(*key, ()) for key in OUTPUTS if key[0] not in {*NEW_PROJECTOR_TYPES, "deepseekocr"}]
TYPES.append(("mlp", "vision", ("mm.3.weight", "mm.3.bias")))


@pytest.mark.llama
@pytest.mark.parametrize(("kind", "sense", "tensors"), TYPES)
def test_llama_cpp_finds_the_same_output_width(kind, sense, tensors, base, path):
    _, log = complete(bare_projector(kind, sense, tensors), path, base)
    width = re.search(r"mismatch between text model \(n_embd = 128\) and mmproj \D+(\d+)", log)[1]
    [found] = ggufscope.check(path, base=base, select=["base-model"]).findings
    assert f"is {width} wide" in found.message


@pytest.mark.llama
@pytest.mark.parametrize("layers", [0, 1])
def test_llama_cpp_agrees_on_deepstack_layers(tmp_path, path, layers):
    model = write_tiny("qwen3vl", tmp_path / "base.gguf")
    parts = [f"v.deepstack.{n}.fc1.weight" for n in range(layers)]
    own = bare_projector("qwen3vl_merger", "vision", parts)
    own.keys["clip.vision.block_count"] = 1
    own.tensors["mm.2.bias"] = ones(128)
    complete(own, path, model)
    fits = ggufscope.check(path, base=model, select=["base-model"]).ok
    assert load_projector(path, model)[0] == fits == (layers == 1)


@pytest.mark.models
def test_a_real_imatrix_fits_its_model_and_no_other(models):
    def findings(name):
        found = ggufscope.check(models / "gguf/SmolLM2-imatrix.gguf", base=models / "gguf" / name)
        return [(finding.rule, finding.severity) for finding in found.findings]

    assert findings("SmolLM2-135M-Instruct-Q8_0.gguf") == []
    assert findings("gpt2-F16.gguf") == [("base-model", "error")]


def test_an_imatrix_in_the_older_format_lacks_only_its_own_checks(tmp_path):
    name = b"blk.0.attn_q.weight"
    entry = struct.pack(f"<ii{len(name)}sii4f", 1, len(name), name, 1, 4, 1, 2, 3, 4)
    (path := tmp_path / "imatrix.dat").write_bytes(entry)
    found = skips(by_file(path)[path.name])
    assert set(found) == {"imatrix", "base-model", "unused-experts", "non-finite"}
    assert found["imatrix"] == "the older format is not read"
