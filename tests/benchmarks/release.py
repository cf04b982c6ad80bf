"""`check` of 1,000 models in sets of eight quants, against the same run without siblings."""

import tempfile
from pathlib import Path

from tests.benchmarks.inputs import vocabulary
from tests.benchmarks.measure import compare, show
from tests.support.builder import Type, array, blob, f32, llama, strings, weights
from tests.support.running import command_line

MODELS, TOKENS, BLOCKS = 1000, 8192, 32
LABELS = ("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0", "Q3_K_M", "Q2_K")
RULES = "sibling-keys,sibling-shapes,sibling-values"


def write_pair(folder):
    """A model with as many tensors as an 8B one has, and the same with another RoPE base."""
    model = llama(BLOCKS)
    tokens = model.keys["tokenizer.ggml.tokens"].value
    model.keys |= {
        "tokenizer.ggml.tokens": strings(tokens + vocabulary(TOKENS - len(tokens))),
        "tokenizer.ggml.scores": array(Type.FLOAT32, [0] * TOKENS),
        "tokenizer.ggml.token_type": array(
            Type.INT32, ([2, 3, 3] + [6] * 256 + [1] * TOKENS)[:TOKENS]
        ),
    }
    model.tensors |= dict.fromkeys(
        ("token_embd.weight", "output.weight"), blob(weights(32, TOKENS))
    )
    usual = model.write(folder / "usual").read_bytes()
    model.keys["llama.rope.freq_base"] = f32(5e5)
    return usual, model.write(folder / "odd").read_bytes()


def main(root):
    usual, odd = write_pair(root)
    folder = root / "all"
    (folder / "tenth").mkdir(parents=True)
    for number in range(MODELS):
        model, label = divmod(number, len(LABELS))
        place = folder / "tenth" if number < MODELS // 10 else folder
        (place / f"m{model}-{LABELS[label]}.gguf").write_bytes(odd if label == 5 else usual)
    commands = {
        "all": command_line("check", folder),
        "tenth": command_line("check", folder / "tenth"),
        "apart": command_line("check", folder / "tenth", "--ignore", RULES),
    }
    costs = compare(commands, rounds=1)
    whole, tenth, apart = (costs[name] for name in commands)
    show(f"check of {MODELS:,} models, one in eight odd", f"{whole.seconds:.0f} s")
    show("against a tenth of them", f"{whole.seconds / tenth.seconds:.1f}", "about 10")
    show("that tenth against itself without the rules", f"{tenth.seconds / apart.seconds:.2f}")
    show(f"peak memory for {MODELS // 10} models", f"{tenth.mebibytes:.0f} MiB")
    show(f"peak memory for {MODELS:,} models", f"{whole.mebibytes:.0f} MiB", "under 200 MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
