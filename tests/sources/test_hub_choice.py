"""Which file `hf://owner/repo:LABEL` means, held to the real llama.cpp."""

import os
import subprocess

import pytest

from tests.support.builder import File
from tests.support.llama import prefix
from tests.support.running import cli

# The files less their suffix, the label, llama.cpp's choice, and whether we warn.
AGREED = [
    ("m-Q8_0 mtp-m-Q8_0", "Q8_0", "m-Q8_0", False),
    ("mmproj-F16 mtp-z-F16 z-F16", "f16", "z-F16", False),
    ("m-f16 m-a-imatrix", None, "m-f16", False),
    ("M-Q4_K_M M-UD-Q4_K_M", "Q4_K_M", "M-Q4_K_M", True),
    ("M-UD-Q4_K_M M-q4_k_m", "Q4_K_M", "M-UD-Q4_K_M", True),
    ("m-Q4_K_M m-Q4_K_S m-Q4_K", "Q4_K", "m-Q4_K", False),
    ("m-F16 m-Q4_0 m-Q4_K_M m-Q8_0", None, "m-Q4_K_M", True),
    ("m-F16 m-Q4_0 m-Q8_0", None, "m-Q8_0", True),
    ("m-F16 m-Q4_0 m-Q6_K", None, "m-F16", True),
    ("m-BF16 m-Q8_0", "F16", "m-BF16", True),
    ("imatrix/m-Q4_0 m-Q8_0", "Q4_0", "imatrix/m-Q4_0", False),
]
# The same, but with our choice last.
DEPARTURES = [
    ("m-BF16 m-F16", "F16", "m-BF16", "m-F16"),
    ("m-Q8_0 mmproj-F16", "F16", None, "mmproj-F16"),
    ("Q4_0/m Q8_0/m", "Q8_0", None, "Q8_0/m"),
]


def publish(hub, files, label):
    hub.create("o/r", {f"{n}.gguf": File({"general.name": n}).header() for n in files.split()})
    return f"o/r:{label}" if label else "o/r"


@pytest.mark.parametrize(
    ("files", "label", "expected", "warns"),
    [*AGREED, ("dflash-z-Q8_0 dspark-z-Q8_0 eagle3-z-Q8_0 z-Q8_0", "Q8_0", "z-Q8_0", False)],
)
def test_the_choice_is_that_of_llama_cpp(hub, files, label, expected, warns):
    result = cli("get", f"hf://{publish(hub, files, label)}", "general.name")
    assert result.out == expected
    assert f"reading {expected}.gguf, as llama.cpp" in result.err if warns else not result.err


@pytest.mark.parametrize(("files", "label", "theirs", "ours"), DEPARTURES)
def test_a_departure_is_named(hub, files, label, theirs, ours):
    result = cli("get", f"hf://{publish(hub, files, label)}", "general.name")
    assert result.out == ours
    assert f"would take {theirs or 'no file'}" in result.err


@pytest.mark.llama
@pytest.mark.parametrize(("files", "label", "expected"), [case[:3] for case in AGREED + DEPARTURES])
def test_llama_cpp_downloads_that_file(hub, tmp_path, files, label, expected):
    command = [prefix() / "bin/llama-completion", "-hf", publish(hub, files, label)]
    settings = {"MODEL_ENDPOINT": hub.url, "LLAMA_CACHE": str(tmp_path / "cache")}
    subprocess.run(command, env=os.environ | settings, input=b"", capture_output=True, timeout=60)
    assert any("/tree/" in request.path for request in hub.requests)
    fetched = {request.path.split("/", 2)[2] for request in hub.storage.requests}
    fetched -= {"mmproj-F16.gguf"} if expected else set()  # it comes along with the model
    assert fetched == ({f"{expected}.gguf"} if expected else set())
