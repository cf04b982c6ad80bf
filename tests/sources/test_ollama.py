import json

import pytest

from ggufscope.model.discovery import find_models
from ggufscope.sources import ollama
from tests.support.builder import File
from tests.support.running import cli

TINY = "registry.ollama.ai/library/tiny/latest"
PROJECTOR = File({"general.architecture": "clip"}).header()
ADAPTER = File({"general.architecture": "llama", "general.type": "adapter"}).header()


@pytest.mark.parametrize(
    ("place", "name"),
    [
        (TINY, "tiny"),
        (TINY, "Tiny:Latest"),
        (TINY, "library/tiny"),
        (TINY, "registry.ollama.ai/library/tiny:latest"),
        ("registry.ollama.ai/me/tiny/1b", "me/tiny:1b"),
        ("hf.co/Owner/Repo-GGUF/Q4_K_M", "hf.co/Owner/Repo-GGUF:Q4_K_M"),
    ],
)
def test_a_name_leads_to_its_model_layer(store, model, place, name):
    store.add(place, projector=PROJECTOR, model=model.read_bytes())
    report = cli("dump", f"ollama://{name}", "--json").json
    assert report["filename"] == f"ollama://{name}"
    assert report["summary"] == cli("dump", model, "--json").json["summary"]


def test_a_blob_is_known_by_its_content(store, model):
    blobs = store.add(model=model.read_bytes(), projector=PROJECTOR, adapter=ADAPTER)
    for role in ("model", "projector", "adapter"):
        assert cli("dump", blobs[role], "--json").json["summary"]["kind"] == role
    assert "it is text" in cli("dump", blobs["template"]).refusal


def test_the_store_gives_each_gguf_once(store, model):
    blobs = store.add(model=model.read_bytes(), projector=PROJECTOR)
    store.add("registry.ollama.ai/library/tiny/same", model=model.read_bytes())
    store.add("registry.ollama.ai/library/cloud/latest")
    assert list(find_models("ollama://")) == ["ollama://tiny:latest", str(blobs["projector"])]


def test_the_default_places_are_searched_unless_one_is_set(store, model, tmp_path, monkeypatch):
    store.add(model=model.read_bytes())
    monkeypatch.setattr(ollama, "DEFAULT_STORES", (str(tmp_path / "none"), str(store.folder)))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    assert "Set OLLAMA_MODELS" in cli("dump", "ollama://tiny").refusal
    monkeypatch.delenv("OLLAMA_MODELS")
    assert cli("dump", "ollama://tiny").code == 0


def test_what_is_missing_gets_its_remedy(store, model):
    store.add(model=model.read_bytes())["model"].unlink()
    store.add("registry.ollama.ai/library/cloud/latest")
    assert "`ollama pull tiny:latest`" in cli("dump", "ollama://tiny").refusal
    assert "Did you mean tiny:latest?" in cli("dump", "ollama://tiny:lates").refusal
    assert "no GGUF file" in cli("dump", "ollama://cloud").refusal
    assert "ggufscope ls ollama://" in cli("dump", "ollama://").refusal


OUTSIDE = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../model.gguf"}


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"layers": [1]}', "[" * 9999, json.dumps({"layers": [OUTSIDE]})],
    ids=lambda text: text[:16],
)
def test_a_damaged_manifest_gets_one_line(store, model, text):
    store.add(model=model.read_bytes())
    store.manifest(TINY).write_text(text)
    assert "manifest is damaged" in cli("dump", "ollama://tiny").refusal
    assert list(find_models("ollama://")) == ["ollama://tiny:latest"]
