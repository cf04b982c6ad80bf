"""`diff --run` with the real llama.cpp on one side and transformers on the other."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.run.comparison import compare_runs
from ggufscope.compare.run.result import RunOptions
from ggufscope.errors import GGUFScopeError
from tests.support.llama import prefix
from tests.support.runnable import reversed_rows, write_checkpoint, write_gguf
from tests.support.running import cli
from tests.support.torch_worker import torch_worker

pytestmark = [pytest.mark.llama, pytest.mark.torch]
PYTHON = os.environ.get("GGUFSCOPE_TORCH")
DOCS = Path(__file__).parents[3] / "docs" / "debugging-a-conversion.md"


@pytest.fixture(scope="module")
def run():
    with torch_worker(PYTHON) as serve:

        def compare(model, folder):
            with ExitStack() as stack:
                sides = [open_either(str(name), stack) for name in (model, folder)]
                return compare_runs(*sides, RunOptions(prefix(), threads=1, serve=serve))

        yield compare


def test_a_sound_conversion_matches_and_so_does_its_recording(tmp_path, path):
    folder, recorded = write_checkpoint(tmp_path / "ck"), tmp_path / "run.safetensors"
    flags = "--llama-cpp", prefix(), "--threads", 1, "--json"
    found = cli(
        "diff", write_gguf(path), folder, "--python", PYTHON, "--save-run", recorded, *flags
    )
    ran = found.json["run"]
    assert (found.code, ran["first_layer"], ran["tokens"]["ordinary"]) == (0, None, 0)
    assert 0 < ran["kl_divergence"] < 1e-5
    assert cli("diff", path, recorded, *flags).json["run"] == ran | {"text": "recorded"}
    write_gguf(path, reversed_rows("blk.4.attn_output.weight"))
    ran = cli("diff", path, recorded, *flags).json["run"]
    assert (ran["verdict"], ran["first_layer"], ran["first_part"]) == ("differs", 4, "attention")


def test_an_activation_that_no_gguf_can_hold_is_placed(run, tmp_path, path):
    found = run(write_gguf(path), write_checkpoint(tmp_path / "ck", hidden_act="relu"))
    assert (found.verdict, found.place) == ("differs", "layer 0, feed-forward")


def test_a_class_that_transformers_lacks_cannot_show_a_difference(run, tmp_path, path):
    folder = write_checkpoint(tmp_path / "ck", hidden_act="relu", architectures=["OwnForCausalLM"])
    found = run(write_gguf(path), folder)
    assert (found.verdict, found.place) == ("not-verified", "layer 0, feed-forward")
    assert "no OwnForCausalLM" in found.notes[-1]


def test_the_run_crosses_a_window_that_the_gguf_lacks(run, tmp_path, path):
    mistral = {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    found = run(write_gguf(path), write_checkpoint(tmp_path / "ck", sliding_window=300, **mistral))
    assert (found.first_position, found.place, found.window) == (300, "layer 0, attention", None)


def test_a_config_of_a_far_larger_model_is_refused_before_memory_is_taken(run, tmp_path, path):
    with pytest.raises(GGUFScopeError, match="reads its config as"):
        run(write_gguf(path), write_checkpoint(tmp_path / "ck", num_hidden_layers=200))


def test_a_checkpoints_own_code_does_not_run_unasked(run, tmp_path, path):
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    folder = write_checkpoint(tmp_path / "ck", **own)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(GGUFScopeError, match="--trust-remote-code"):
        run(write_gguf(path), folder)
    assert not (tmp_path / "ran").exists()


def test_the_documented_lines_record_a_module_and_pytorch_weights_are_read(tmp_path, path):
    folder = write_checkpoint(tmp_path / "ck")
    [lines] = [
        x for x in re.findall(r"(?s)```python\n(.*?)```", DOCS.read_text("utf-8")) if "hook" in x
    ]
    before = (
        "import torch, transformers, pathlib\n"
        "net = transformers.AutoModelForCausalLM.from_pretrained('ck')\n"
        "tokenizer = transformers.AutoTokenizer.from_pretrained('ck')\n"
        "class Own(torch.nn.Module):\n"
        "    def forward(self, ids): return self.net(ids).logits\n"
        "model = Own(); model.net, model.layers = net, net.model.layers\n"
        "torch.save({'model': net.state_dict(), 'step': 3}, 'ck/ckpt.pt')\n"
        "torch.save({'model': net.state_dict(), 'log': pathlib.PurePath()}, 'unsafe.pt')\n"
    )
    subprocess.run([PYTHON, "-c", before + lines], cwd=tmp_path, check=True)
    flags = tmp_path / "run.safetensors", "--llama-cpp", prefix(), "--json"
    assert cli("diff", write_gguf(path), *flags).code == 0
    assert cli("diff", path, folder / "ckpt.pt", "--python", PYTHON, "--json").json["ok"]
    refusal = cli("diff", path, tmp_path / "unsafe.pt", "--python", PYTHON).refusal
    assert "could run code" in refusal
    write_gguf(path, reversed_rows("blk.2.ffn_down.weight"))
    assert json.loads(cli("diff", path, *flags).out)["run"]["first_layer"] == 2
