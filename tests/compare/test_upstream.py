"""Is my download out of date? `--no-values` and `--upstream`, against an imitation of the Hub."""

import numpy as np
import pytest
from safetensors.numpy import save

from tests.support.builder import blob, llama, weights
from tests.support.checkpoints import decoder
from tests.support.places import hub, server  # noqa: F401
from tests.support.running import cli
from tests.support.tokenized import TEMPLATE, byte_pairs

SOURCE, BASE = "general.source.repo_url", "general.base_model.0.repo_url"
LINK = "https://huggingface.co/owner/source"


def published(hub, folder, **keys):  # noqa: F811
    pair = byte_pairs()
    pair.keys |= keys
    model, checkpoint = pair.write(folder)
    return model, hub.create("owner/source", [*checkpoint.iterdir()])


@pytest.mark.parametrize(
    "keys", [{SOURCE: LINK}, {BASE: f"{LINK}/"}, {SOURCE: LINK, BASE: f"{LINK}-base"}]
)
def test_a_template_fixed_upstream(hub, tmp_path, keys):  # noqa: F811
    model, repo = published(hub, tmp_path, **keys)
    report = cli("diff", model, "--upstream", "--no-values", "--json").json
    assert report["ok"] and report["tokens_compared"] and not report["values_compared"]
    key = next(iter(keys))
    assert report["upstream"] == {
        "repo": "hf://owner/source",
        "key": key,
        "base_model": key == BASE,
    }
    [files] = repo.commits.values()
    repo.push(files | {"chat_template.jinja": f"{TEMPLATE}fixed".encode()})
    result = cli("diff", model, "--upstream", "--no-values")
    assert result.code == 1 and key in result.out and "+{% endfor %}fixed" in result.out


def test_no_weights_are_read_on_either_side(hub, server, tmp_path):  # noqa: F811
    rows, file = 2**16, llama()  # 8 MiB
    values = weights(32, rows)
    file.keys = {key: value for key, value in file.keys.items() if "tokenizer" not in key}
    file.tensors = {"token_embd.weight": blob(values)}
    checkpoint = {"model.safetensors": save({"model.embed_tokens.weight": values + 1})}
    hub.create("owner/source", checkpoint | {"config.json": b'{"rms_norm_eps": 1e-5}'})
    hub.create("owner/quants", [file.write(tmp_path / "m.gguf")])
    names = ("hf://owner/quants/m.gguf", "hf://owner/source")
    result = cli("diff", *names, "--no-values")
    assert result.code == 0 and "its weights were not read" in result.out
    for ending in ".gguf", ".safetensors":  # a header's first request asks for up to 1 MiB
        assert 0 < sum(r.sent for r in server.requests if r.path.endswith(ending)) <= 2**20
    assert cli("diff", *names).code == 1


def test_shapes_and_settings_are_compared_without_values(tmp_path):
    pair = decoder()
    pair.config["rope_theta"] = 1e6
    pair.converted["blk.0.ffn_up.weight"] = np.ones((32, 64))
    assert set(pair.failures(tmp_path, "--no-values")) == {
        "blk.0.ffn_up.weight",
        "llama.rope.freq_base",
    }
    assert "--no-values" in pair.diff(tmp_path, "--no-values", "--tolerance", "1%").refusal


@pytest.mark.parametrize(
    "link",
    [
        "{server}/owner/source",
        "https://huggingface.co/datasets/owner",
        "https://huggingface.co/owner/source/../../other/repo",
        "{folder}",
        "owner/source",
    ],
)
def test_only_a_hub_repo_is_followed(hub, server, tmp_path, link):  # noqa: F811
    link = link.format(server=server.url, folder=tmp_path / "checkpoint")
    model, _ = published(hub, tmp_path, **{SOURCE: link})
    assert "follows only a model's repo" in cli("diff", model, "--upstream").refusal
    assert not hub.requests and not server.requests


def test_upstream_needs_one_name(hub, tmp_path):  # noqa: F811
    model, _ = published(hub, tmp_path)
    assert "names no source" in cli("diff", model, "--upstream").refusal
    assert "takes the place of B" in cli("diff", model, model, "--upstream").refusal
    assert "nothing to compare" in cli("diff", model).refusal
    model, _ = published(hub, tmp_path, **{BASE: LINK, BASE.replace("0", "1"): f"{LINK}-2"})
    assert "several base models" in cli("diff", model, "--upstream").refusal
    model, _ = published(hub, tmp_path, **{SOURCE: f"{LINK}-gone"})
    assert "owner/source-gone" in cli("diff", model, "--upstream").refusal
