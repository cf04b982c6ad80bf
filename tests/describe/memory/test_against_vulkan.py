"""Each side's share, against what llama-fit-params says of Mesa's software device."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support import large_models
from tests.support.running import cli

pytestmark = [pytest.mark.llama, pytest.mark.vulkan]
SEED = int(os.environ.get("GGUFSCOPE_SEED", 1))
SETTINGS_EACH = 8


@pytest.fixture(scope="module")
def fit_params(tmp_path_factory):
    shim = tmp_path_factory.mktemp("vulkan") / "large_buffers.so"
    source = Path(large_models.__file__).with_name("large_buffers.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
    program = Path(os.environ["GGUFSCOPE_LLAMA_CPP"], "bin", "llama-fit-params")
    device = {"VK_ICD_FILENAMES": os.environ["GGUFSCOPE_VULKAN"], "GGML_VK_VISIBLE_DEVICES": "0"}
    environment = os.environ | device | {"LD_PRELOAD": str(shim)}

    def ask(path, arguments):
        """The MiB of weights, cache and compute: the GPU's, then the host's."""
        command = [program, "-m", path, *arguments, "--fit-print", "on"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return [[*map(int, line.split()[1:])] for line in done.stdout.splitlines()]

    return ask


def settings(name, chance):
    keys = large_models.LARGE_MODELS[name].keys
    blocks, flash = keys["block_count"], chance.random() < 0.8
    flags = {
        "-ngl": chance.choice(["all", chance.randrange(blocks + 1)]),
        "--flash-attn": "on" if flash else "off",
        # Without flash attention, more would pass Vulkan's limit of 4 GiB for the scores.
        "--context": chance.choice([2048, 8192, 16384, 32768, 65536] if flash else [2048, 6144]),
        "--ubatch": chance.choice([256, 512, 512, 1024]),
        "--cache-type": chance.choice(["f16", "f16", "q8_0"]) if flash else "f16",
    }
    if "expert_count" in keys and chance.random() < 0.5:
        flags["--n-cpu-moe"] = chance.randrange(blocks + 1)
    return [part for flag in flags.items() for part in flag]


def test_weights_and_cache_are_exact_and_compute_is_close(fit_params, path):
    chance, trials, misses = random.Random(SEED), 0, []
    for name in large_models.LARGE_MODELS:
        large_models.write_large(name, path)
        for _ in range(SETTINGS_EACH):
            report = cli("memory", path, *settings(name, chance), "--json").json
            case = f"{name} {' '.join(report['arguments'])}"
            ours = [[size // 2**20 for size in report[side].values()] for side in ("gpu", "host")]
            theirs = fit_params(path, report["arguments"])
            assert [side[:2] for side in ours] == [side[:2] for side in theirs], case
            pairs = [(our[2], their[2]) for our, their in zip(ours, theirs, strict=True)]
            trials += 1
            if any(abs(our - their) > max(8, 0.15 * their) for our, their in pairs):
                misses.append(f"{case}: {pairs}")
    print(
        f"compute is close on both sides in {trials - len(misses)} of {trials}", *misses, sep="\n"
    )
    assert len(misses) <= 0.1 * trials


@pytest.mark.parametrize("name", ["dense-70B", "experts-30B-A3B", "mla-16B", "hybrid-35B-A3B"])
def test_the_advice_fits_the_gpu_and_fills_it(name, fit_params, path):
    large_models.write_large(name, path)
    report = cli("memory", path, "--vram", "8GiB", "--context", "16k", "--json").json
    on_gpu, _ = fit_params(path, report["arguments"])
    assert 6 * 1024 < sum(on_gpu) < 7.5 * 1024


@pytest.mark.parametrize(
    ("name", "gib"), [("dense-70B", 48), ("experts-30B-A3B", 24), ("mla-16B", 12)]
)
def test_the_context_that_fit_advises_fits(name, gib, fit_params, path):
    large_models.write_large(name, path)
    context = cli("memory", path, "--fit", f"{gib}GiB", "--json").json["fit"]["context"]
    assert context
    for layers, side in ("999", 0), ("0", 1):
        shares = fit_params(path, ["-c", str(context), "-ngl", layers, "-fa", "on"])
        assert sum(shares[side]) <= gib * 1024


@pytest.mark.models
def test_what_fit_advises_for_the_real_smollm2_fits(fit_params, models):
    path = models / "gguf/SmolLM2-135M-Instruct-Q4_K_M.gguf"
    context = cli("memory", path, "--fit", "256MiB", "--json").json["fit"]["context"]
    on_gpu, _on_host = fit_params(path, ["-c", str(context), "-ngl", "999"])
    assert 200 < sum(on_gpu) <= 256
    assert sum(fit_params(path, ["-c", str(context), "-ngl", "0"])[1]) <= 256
