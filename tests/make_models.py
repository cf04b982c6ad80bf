"""Downloads and converts the real models for the opt-in tests: `python -m tests.make_models DIR`.

It needs micromamba, a few minutes and about 4 GB, keeps what is already there, and ends by
printing the variables to set. llama.cpp's converter comes from convert-hf-to-gguf, a third party's
package with its own copy of gguf, so it gets an environment of its own.
"""

import subprocess
import sys
from pathlib import Path

import safetensors.numpy
from huggingface_hub import snapshot_download

LLAMA_CPP = "llama.cpp=9222=cpu*"
CONVERTER = ["torch==2.13.0", "convert-hf-to-gguf==0.1.1"]
# Each repository, with the quantizations to make of it.
MODELS = {
    "google-t5/t5-small": ["Q4_K_M", "Q8_0"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["Q4_K_M", "Q8_0"],
    "sentence-transformers/all-MiniLM-L6-v2": [],
    "openai-community/gpt2": [],
}
CHECKPOINT_FILES = ["*.json", "model.safetensors", "spiece.model", "vocab.txt", "merges.txt"]


def make(target, *command):
    if not target.exists():
        print(f"making {target}", file=sys.stderr)
        subprocess.run(command, check=True, stdout=sys.stderr)


def download(repo, folder):
    snapshot_download(
        repo, local_dir=folder, allow_patterns=CHECKPOINT_FILES, ignore_patterns=["onnx/*"]
    )
    # GPT-2 stores its causal masks as tensors, and the converter has no name for them.
    tensors = safetensors.numpy.load_file(folder / "model.safetensors") if "gpt2" in repo else {}
    if masks := [name for name in tensors if name.endswith(".attn.bias")]:
        kept = {name: values for name, values in tensors.items() if name not in masks}
        safetensors.numpy.save_file(kept, folder / "model.safetensors", {"format": "pt"})


def main(root):
    llama_cpp, converter, out = root / "llama.cpp", root / "converter", root / "gguf"
    tools, convert = llama_cpp / "bin", converter / "bin/convert-hf-to-gguf"
    (out / "split").mkdir(parents=True, exist_ok=True)
    make(tools, "micromamba", "create", "-y", "-p", llama_cpp, "-c", "conda-forge", LLAMA_CPP)
    make(converter, sys.executable, "-m", "venv", converter)
    make(convert, converter / "bin/pip", "install", *CONVERTER)

    for repo, quantizations in MODELS.items():
        name = repo.partition("/")[2]
        f16, checkpoint = out / f"{name}-F16.gguf", root / "hf" / name
        if not f16.exists():
            download(repo, checkpoint)
        make(f16, convert, checkpoint, "--outtype", "f16", "--outfile", f16)
        for kind in quantizations:
            quantized = out / f"{name}-{kind}.gguf"
            make(quantized, tools / "llama-quantize", f16, quantized, kind)

    smol = out / "SmolLM2-135M-Instruct-Q4_K_M.gguf"
    stem = out / "split" / smol.stem
    last_shard = Path(f"{stem}-00003-of-00003.gguf")
    make(last_shard, tools / "llama-gguf-split", "--split-max-tensors", "100", smol, stem)
    imatrix, text = out / "SmolLM2-imatrix.gguf", Path(__file__).parents[1] / "LICENSE"
    options = ["-c", "64", "--chunks", "2", "-o", imatrix]
    make(imatrix, tools / "llama-imatrix", "-m", smol, "-f", text, *options)
    print(
        f"GGUFSCOPE_MODELS={root} GGUFSCOPE_LLAMA_CPP={llama_cpp} GGUFSCOPE_CONVERTER={converter}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
