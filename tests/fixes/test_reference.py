"""`fix --from` a checkpoint or a GGUF, and sources that are not local files."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest

import ggufscope
from tests.support import places
from tests.support.builder import File, Quant, blob, f32, llama, u32, weights
from tests.support.checkpoints import decoder
from tests.support.llama import prefix, run_llama
from tests.support.running import cli
from tests.support.tokenized import byte_pairs

server, hub, store = places.server, places.hub, places.store
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


def value(path, key):
    field = gguf.GGUFReader(path).fields.get(key)
    return field and field.contents()


def tokenized():
    pair = byte_pairs()
    pair.files["config.json"] = pair.files.get("config.json", {}) | {"rms_norm_eps": 1e-5}
    return pair


def changed(report):
    return {each["key"]: each["new"] and each["new"]["value"] for each in report["changes"]}


def test_the_checkpoint_s_template_and_end_token_are_taken(tmp_path):
    pair = tokenized()
    pair.files["chat_template.jinja"] = TEMPLATE
    right, pair.keys["eos_token_id"] = pair.keys["eos_token_id"], 5
    model, checkpoint = pair.write(tmp_path)
    assert not ggufscope.diff(model, checkpoint)
    cli("fix", model, "--from", checkpoint, "--in-place")
    assert value(model, "tokenizer.chat_template") == TEMPLATE
    assert value(model, "tokenizer.ggml.eos_token_id") == right
    assert ggufscope.diff(model, checkpoint)


def test_the_checkpoint_s_settings_are_taken_but_for_one_that_is_set(tmp_path):
    pair = decoder()
    pair.config |= {"rope_theta": 1e6, "max_position_embeddings": 256}
    model, checkpoint = pair.write(tmp_path)
    flags = ["--from", checkpoint, "--set", "llama.context_length=64", "--in-place", "--json"]
    [report] = cli("fix", model, *flags).json["models"]
    assert changed(report) == {"llama.context_length": 64, "llama.rope.freq_base": 1e6}
    assert report["differences"] == []


def test_a_difference_that_is_ignored_stays(tmp_path):
    pair = tokenized()
    pair.keys |= {"tokenizer.chat_template": TEMPLATE, "eos_token_id": 5}
    model, checkpoint = pair.write(tmp_path)
    flags = ["--from", checkpoint, "--ignore", "reference:tokenizer.chat_*", "--json"]
    [report] = cli("fix", model, *flags).json["models"]
    assert "tokenizer.ggml.eos_token_id" in changed(report)
    assert "tokenizer.chat_template" not in changed(report)
    assert report["differences"] == []


def test_other_weights_are_refused(tmp_path):
    pair = decoder()
    pair.config["rope_theta"] = 1e6
    pair.source["model.layers.1.mlp.up_proj.weight"] *= 1.1
    model, checkpoint = pair.write(tmp_path)
    original = model.read_bytes()
    line = cli("fix", model, "--from", checkpoint, "--in-place").refusal
    assert "blk.1.ffn_up.weight" in line
    assert model.read_bytes() == original


def test_weights_that_cannot_be_compared_are_refused(tmp_path):
    file = llama()
    for tensor in file.tensors.values():
        tensor.type = 999 if len(tensor.dims) > 1 else tensor.type
    a = file.write(tmp_path / "a.gguf")
    assert "weights" in cli("fix", a, "--from", llama().write(tmp_path / "b.gguf")).refusal


def test_what_no_key_can_correct_is_listed(tmp_path):
    pair = decoder()
    pair.config["hidden_act"] = "relu"
    result = cli("fix", (sides := pair.write(tmp_path))[0], "--from", sides[1])
    assert result.code == 1
    assert "hidden_act" in result.out.partition("Not fixed")[2]


def quant(file, kind):
    tensors = {
        name: blob(np.frombuffer(t.data, np.float32).reshape(t.dims[::-1]), kind)
        if t.dims[1:]
        else t
        for name, t in file.tensors.items()
    }
    return File(dict(file.keys), tensors)


@pytest.mark.parametrize(
    "kinds", [(Quant.Q4_0, Quant.F16), (Quant.Q4_0, Quant.Q8_0), (Quant.F16, Quant.Q4_0)], ids=str
)
def test_a_sibling_gives_its_settings_and_not_its_identity(tmp_path, kinds):
    ours, theirs = (quant(llama(), kind) for kind in kinds)
    ours.keys |= {"general.name": "Ours", "llama.rope.scaling.factor": f32(2)}
    ours.keys["general.source.url"] = "kept"
    theirs.keys |= {"general.name": "Theirs", "llama.context_length": u32(256)}
    a, b = ours.write(tmp_path / "a.gguf"), theirs.write(tmp_path / "b.gguf")
    [report] = cli("fix", a, "--from", b, "--json").json["models"]
    assert changed(report) == {"llama.context_length": 256, "llama.rope.scaling.factor": None}


def test_a_gguf_with_other_weights_is_refused(tmp_path):
    other = llama()
    other.tensors["blk.0.ffn_up.weight"] = blob(weights(32, 64, seed=99))
    a, b = quant(llama(), Quant.Q4_0).write(tmp_path / "a.gguf"), other.write(tmp_path / "b.gguf")
    assert "weights are not those" in cli("fix", a, "--from", b).refusal


def test_a_hub_checkpoint_becomes_the_source_that_upstream_follows(hub, tmp_path):
    model, checkpoint = decoder().write(tmp_path)
    hub.create("own/base", {path.name: path.read_bytes() for path in checkpoint.iterdir()})
    cli("fix", model, "--from", "hf://own/base", "--in-place")
    assert value(model, "general.source.repo_url") == "https://huggingface.co/own/base"
    assert ggufscope.diff(model, upstream=True)


def test_a_hub_repo_is_fixed_into_a_folder(hub, tmp_path):
    file = llama()
    paths = [file.write(tmp_path / "a/m.gguf"), *file.write_shards(tmp_path / "a/big", [6, 6])]
    names = [path.relative_to(tmp_path / "a").as_posix() for path in paths]
    hub.create("own/quants", {name: (tmp_path / "a" / name).read_bytes() for name in names})
    flags = ["hf://own/quants", "--set", "llama.context_length=64"]
    assert "on this machine" in cli("fix", *flags, "--in-place").refusal
    assert cli("fix", *flags, "-o", tmp_path / "new").code == 0
    file.keys["llama.context_length"] = u32(64)
    file.write(paths[0]), file.write_shards(tmp_path / "a/big", [6, 6])
    assert [(tmp_path / "new" / n).read_bytes() for n in names] == [p.read_bytes() for p in paths]


def test_a_model_of_ollama_s_gets_a_name(store, path):
    store.add(model=llama().write(path).read_bytes())
    flags = ["ollama://tiny", "--set", "llama.context_length=64"]
    assert "its hash" in cli("fix", *flags, "--in-place").refusal
    assert cli("fix", *flags, "-o", path.parent / "new").code == 0
    [written] = (path.parent / "new").iterdir()
    assert (written.name, value(written, "llama.context_length")) == ("tiny.gguf", 64)


@pytest.mark.models
@pytest.mark.llama
def test_a_publisher_corrects_a_release_with_one_command(models, tmp_path):
    name, release, checkpoint = "SmolLM2-135M-Instruct", tmp_path / "release", tmp_path / "source"
    release.mkdir()
    for label in ("F16", "Q8_0", "Q4_K_M"):
        shutil.copyfile(models / f"gguf/{name}-{label}.gguf", release / f"{name}-{label}.gguf")
    for label in ("Q4_0", "Q5_0"):
        files = (release / f"{name}-{each}.gguf" for each in ("F16", label))
        command = [prefix() / "bin/llama-quantize", *files, label, "1"]
        subprocess.run(command, check=True, capture_output=True)
    shutil.copytree(models / "hf" / name, checkpoint, copy_function=shutil.copyfile)

    def edit(filename, **changes):
        (file := checkpoint / filename).write_text(
            json.dumps(json.loads(file.read_bytes()) | changes)
        )

    template = value(release / f"{name}-F16.gguf", "tokenizer.chat_template").replace("LM", "")
    edit("tokenizer_config.json", chat_template=template, eos_token="<|endoftext|>")
    edit("special_tokens_map.json", eos_token="<|endoftext|>")
    edit("config.json", eos_token_id=0)
    edit("generation_config.json", eos_token_id=[0, 2])

    assert cli("fix", release, "--from", checkpoint, "--in-place").code == 0
    assert ggufscope.check(release, strict=True, reference=checkpoint)
    for path in release.iterdir():
        verdict = run_llama(path)
        assert verdict.sound
        assert "= 0 '<|endoftext|>'" in verdict.log.partition("EOS token")[2].splitlines()[0]
        assert ggufscope.open(path).metadata["tokenizer.chat_template"] == template
