"""LoRAs that PEFT made: `diff` matches exactly those to which llama.cpp gives PEFT's logits.

GGUFSCOPE_PEFT names a virtual environment that has peft and llama.cpp's converter.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ggufscope
from tests.support.llama import ask
from tests.support.peft_adapters import IDS, OPTIONS
from tests.support.schemas import ROOT

pytestmark = [
    pytest.mark.llama,
    pytest.mark.skipif("GGUFSCOPE_PEFT" not in os.environ, reason="GGUFSCOPE_PEFT is not set"),
]
SOUND_ERROR = 1e-4


def agrees(folder):
    """Whether llama.cpp runs the LoRA, and its mean squared error is that of a sound one."""
    ids, logits = folder / "ids", folder / "logits"
    np.array(IDS, np.int32).tofile(ids)
    base = folder.parent / "base" / "model.gguf"
    if ask("outputs_driver.c", base, ids, logits, folder / "lora.gguf")[0]:
        return False
    theirs = np.load(folder / "logits.npy").ravel()
    return bool(
        np.mean((np.fromfile(logits, np.float32) - theirs) ** 2) < SOUND_ERROR * theirs.var()
    )


def test_a_lora_matches_only_if_its_logits_do(tmp_path):
    python = Path(os.environ["GGUFSCOPE_PEFT"], "bin", "python")
    subprocess.run(
        [python, "-m", "tests.support.peft_adapters", tmp_path, "1"], check=True, cwd=ROOT
    )
    results = {n: ggufscope.diff(tmp_path / n / "lora.gguf", tmp_path / n) for n in OPTIONS}
    right = {name: "matches" if agrees(tmp_path / name) else "differs" for name in OPTIONS}
    assert {name: result.verdict for name, result in results.items()} == right
    assert set(right.values()) == {"matches", "differs"}
