"""Runs a checkpoint in transformers, and records what it computes.

This file is run by the user's Python, as `python torch_script.py REQUEST.json`. It imports nothing
from ggufscope, and works with Python 3.9 and with transformers 4.57 and 5. `serve` does the same
in a process that has torch loaded. `recording.py` describes the file that it writes.
"""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

ERROR_MARK = "ggufscope-error: "
EDGE = 3
_MEMORY_SHARE = 0.8
_MOST_PACKED = 16  # weights in one stored value: two bits each, in an int32
_FEED_FORWARD = re.compile(r"mlp|feed_forward|ffn|block_sparse_moe|moe|intermediate")


class Refusal(Exception):
    """Holds the cause and the remedy."""


def serve(request: dict[str, Any]) -> None:
    """Do what the request asks, and write the result to its `output`."""
    import torch

    if request.get("threads"):
        torch.set_num_threads(request["threads"])
    with torch.no_grad():
        {"record": record, "weights": convert_weights}[request["task"]](request)


def record(request: dict[str, Any]) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    model = load_model(request)
    sequences = [torch.tensor([ids]) for ids in request["ids"]]
    rows = model.get_input_embeddings().weight.shape[0]
    largest = max(int(ids.max()) for ids in sequences)
    if largest >= rows:
        cause = f"llama.cpp gave the id {largest}, and the checkpoint has {rows} embeddings"
        raise Refusal(cause, "Check that the GGUF was made from this checkpoint.")
    metadata = {"ggufscope_run": "1", "text": request["text"]}
    named = (read_config(request).get("architectures") or [type(model).__name__])[0]
    built_in = type(model).__module__.startswith("transformers.")
    # transformers has respelled some names, such as MPTForCausalLM.
    same = named.lower() == type(model).__name__.lower()
    if built_in and not same and not hasattr(transformers, named):
        metadata["lacked_class"] = named
    try:
        tokenizer = load_tokenizer(request)
        if tokenizer:
            metadata["tokenizer"] = json.dumps(tokenize(tokenizer, request))
    except Exception as error:  # the outputs can be compared without it
        tokenizer, metadata["tokenizer_error"] = None, explain(error)[0]
    tensors = {"input_ids": torch.cat(sequences, dim=1)[0]}
    hooks = [] if request["kind"] == "generation" else watch_layers(model, tensors)
    outputs = []
    for ids in sequences:
        outputs.append(run_model(model, ids, request, tokenizer))
        while hooks:  # the layers are those of the first sequence
            hooks.pop().remove()
    name = "logits" if request["kind"] == "generation" else request["kind"]
    tensors[name] = torch.cat(outputs)
    tensors["lengths"] = torch.tensor([len(ids) for ids in request["ids"]])
    if request["kind"] == "generation":
        tensors["decoder_input_ids"] = torch.tensor(request["decoder_ids"])
    metadata["producer"] = f"transformers {transformers.__version__}"
    metadata["dtype"] = str(model.dtype).replace("torch.", "")
    save_file({k: v.contiguous() for k, v in tensors.items()}, request["output"], metadata)


def read_config(request: dict[str, Any]) -> Any:
    return json.loads(Path(request["folder"], "config.json").read_text("utf-8"))


def load_model(request: dict[str, Any]) -> Any:
    import torch
    import transformers

    folder, kind, trusted = request["folder"], request["kind"], request["trust_remote_code"]
    config = read_config(request)
    names = [name for name in config.get("architectures") or () if hasattr(transformers, name)]
    auto = {
        "logits": transformers.AutoModelForCausalLM,
        "generation": transformers.AutoModelForSeq2SeqLM,
        "embeddings": transformers.AutoModel,
        "scores": transformers.AutoModelForSequenceClassification,
    }[kind]
    # As in transformers, a model's own code is needed only if its type is not built in.
    built_in = config.get("model_type") in transformers.CONFIG_MAPPING
    own_code = config.get("auto_map") and (trusted or not built_in)
    headless = kind == "logits" and names and re.search(r"(?<!Head)Model$", names[0])
    loader = auto if own_code or headless or not names else getattr(transformers, names[0])
    trust = {"trust_remote_code": trusted} if loader is auto else {}
    with torch.device("meta"):  # no memory is taken
        if loader is auto:
            empty = auto.from_config(
                transformers.AutoConfig.from_pretrained(folder, **trust), **trust
            )
        else:
            empty = loader(loader.config_class.from_pretrained(folder))
    size, stored = sum(p.numel() for p in empty.parameters()), request["parameters"]
    if size > _MOST_PACKED * stored:  # transformers would fill the rest, whatever that takes
        cause = f"transformers reads its config as {size:,} weights, and it holds {stored:,}"
        raise Refusal(cause, "Check `architectures` in config.json, or record the model yourself.")
    model, loading = loader.from_pretrained(
        folder,
        dtype=getattr(torch, choose_dtype(size)),
        attn_implementation="eager",  # the others leave out soft caps and sinks
        output_loading_info=True,
        **trust,
    )
    missing = sorted(key for key in loading["missing_keys"] if "pooler." not in key)
    if missing:
        cause = f"transformers finds no weights for {missing[0]} ({len(missing)} in all)"
        raise Refusal(cause, "Record the model yourself, and give the recording as B.")
    return model.eval()


def choose_dtype(parameters: int) -> str:
    """Return float32 if the weights fit in memory that way, or else bfloat16."""
    if not hasattr(os, "sysconf"):
        return "float32"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name, size in (("float32", 4), ("bfloat16", 2)):
        if parameters * size <= memory * _MEMORY_SHARE:
            return name
    cause = f"it needs {parameters / 2**29:.0f} GiB of memory, of {memory / 2**30:.0f} GiB here"
    raise Refusal(cause, "Use --save-run on a larger machine, and give that recording as B.")


def run_model(model: Any, ids: Any, request: dict[str, Any], tokenizer: Any) -> Any:
    """Return the output for one sequence, as rows."""
    import torch

    kind = request["kind"]
    if kind == "generation":
        decoder_ids = torch.tensor([request["decoder_ids"]])
        return model(input_ids=ids, decoder_input_ids=decoder_ids).logits[0]
    if kind == "logits":
        return model(input_ids=ids, use_cache=False).logits[0]
    if kind == "embeddings":
        encoder = model.encoder if hasattr(model, "shared") else model.base_model  # T5, or any
        hidden = encoder(input_ids=ids)[0][0]
        return pool(hidden.float(), Path(request["folder"]), request["pooling"])
    logits = model(input_ids=ids).logits
    if logits.dim() == 3:  # a causal model that ranks by its choice between two words
        return logits[:, -1, tokenizer.convert_tokens_to_ids(["yes", "no"])].softmax(-1)
    return logits


def pool(hidden: Any, folder: Path, default: str | None) -> Any:
    """Apply the Pooling and Dense modules of sentence-transformers, or else the default pooling."""
    import torch
    from safetensors.torch import load_file

    listed = folder / "modules.json"
    modules = json.loads(listed.read_text("utf-8")) if listed.exists() else []
    ranks = torch.arange(1.0, len(hidden) + 1)
    modes = {
        "cls": lambda: hidden[0],
        "max": lambda: hidden.max(0).values,
        "mean_sqrt": lambda: hidden.sum(0) / len(hidden) ** 0.5,
        "mean": lambda: hidden.mean(0),
        "weightedmean": lambda: ranks @ hidden / ranks.sum(),
        "last": lambda: hidden[-1],
    }
    output = modes[default]()[None] if default else hidden
    for module in modules:
        kind, place = module["type"].rpartition(".")[2], folder / module["path"]
        if kind not in ("Pooling", "Dense"):
            continue
        config = json.loads((place / "config.json").read_text("utf-8"))
        if kind == "Pooling":
            chosen = [k[len("pooling_mode_") :] for k, on in config.items() if on is True]
            chosen = [config["pooling_mode"]] if "pooling_mode" in config else chosen
            names = [next((m for m in modes if name.startswith(m)), None) for name in chosen]
            output = torch.cat([modes[name]() for name in names if name])[None]
        else:
            weights = {k: v.float() for k, v in load_file(place / "model.safetensors").items()}
            output = output @ weights["linear.weight"].T + weights.get("linear.bias", 0)
            activation = config.get("activation_function", "Identity").rpartition(".")[2]
            output = getattr(torch.nn, activation)()(output)
    return output


def watch_layers(model: Any, tensors: dict[str, Any]) -> list[Any]:
    """Hook the layers, so that a forward pass fills `tensors`. Returns the hooks' handles."""
    import torch

    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    stacks = [
        module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList)
        and len(module) == count
        and not re.search("vis|audio|expert", name)
    ]
    return [
        handle
        for number, layer in enumerate(stacks[0] if stacks else ())
        for handle in watch_layer(layer, number, tensors)
    ]


def watch_layer(layer: Any, number: int, tensors: dict[str, Any]) -> list[Any]:
    import torch

    seen: dict[str, Any] = {}

    def keep(name: str, value: Any) -> None:
        value = value[0] if isinstance(value, (tuple, list)) else value
        if torch.is_tensor(value) and value.dim() >= 2 and value.shape[:-2].numel() == 1:
            rows = value.reshape(-1, value.shape[-1])
            tensors[name] = torch.cat([rows[:, :EDGE], rows[:, -EDGE:]], dim=1).float()

    def before_layer(module: Any, args: Any, kwargs: Any) -> None:
        seen["input"] = args[0] if args else kwargs.get("hidden_states")
        if number == 0:
            keep("layers.input", seen["input"])

    def after_norm(module: Any, args: Any, output: Any) -> None:
        seen["norm"] = args[0] if args else None, output

    def before_feed_forward(module: Any, args: Any) -> None:
        # The residual stream after attention is what the feed-forward, or its norm, is given.
        before, after = seen.get("norm", (None, None))
        stream = (before if args[0] is after else args[0]) if args else None
        if stream is not seen["input"]:  # else the two run in parallel
            keep(f"layers.{number}.attention", stream)

    def after_layer(module: Any, args: Any, output: Any) -> None:
        keep(f"layers.{number}", output)
        seen.clear()

    handles = [
        layer.register_forward_pre_hook(before_layer, with_kwargs=True),
        layer.register_forward_hook(after_layer),
    ]
    for name, child in layer.named_children():
        if "norm" in type(child).__name__.lower():
            handles.append(child.register_forward_hook(after_norm))
        elif _FEED_FORWARD.fullmatch(name):
            handles.append(child.register_forward_pre_hook(before_feed_forward))
    return handles


def load_tokenizer(request: dict[str, Any]) -> Any:
    """Return None if the checkpoint has no tokenizer."""
    import transformers

    folder = Path(request["folder"])
    described = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
    if any((folder / name).exists() for name in described):
        trusted = request["trust_remote_code"]
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    for name in ("tokenizer.model", "spiece.model"):
        if (folder / name).exists():  # transformers would guess its class from the model's
            import sentencepiece

            return sentencepiece.SentencePieceProcessor(model_file=str(folder / name))
    return None


def tokenize(tokenizer: Any, request: dict[str, Any]) -> dict[str, Any]:
    samples, texts = request["samples"], request["texts"]
    if hasattr(tokenizer, "id_to_piece"):  # SentencePiece alone neither adds nor parses specials
        texts = [text for text in texts if text not in request["special"]]
        ids, piece, whole = tokenizer.encode(texts), tokenizer.id_to_piece, None
    else:
        ids = tokenizer(texts, add_special_tokens=False)["input_ids"]
        piece, whole = tokenizer.convert_ids_to_tokens, tokenizer(request["text"])["input_ids"]
    used = sorted({token for row in [*ids, whole or []] for token in row})
    found = {text: ids[number] for number, text in enumerate(texts)}
    return {
        "samples": {text: category for text, category in samples.items() if text in found},
        "ids": found,
        "pieces": {token: str(piece(token)) for token in used},
        "text_ids": whole,
    }


def convert_weights(request: dict[str, Any]) -> None:
    """Write the tensors of pickle files as one safetensors file."""
    import torch
    from safetensors.torch import save_file

    # Before 2.6, a crafted file could run code in spite of weights_only (CVE-2025-32434).
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 6):
        cause = f"torch {torch.__version__} cannot load a pickle safely"
        raise Refusal(cause, "Use torch 2.6 or later.")
    tensors = {}
    for path in request["files"]:
        state = torch.load(path, map_location="cpu", weights_only=True)
        for key in ("state_dict", "model_state_dict", "model", "module"):  # a trainer's wrappers
            if isinstance(state, dict) and isinstance(state.get(key), dict):
                state = state[key]
        for name, value in state.items() if isinstance(state, dict) else ():
            if torch.is_tensor(value):
                plain = re.sub(r"^(_orig_mod\.|module\.)+", "", str(name))  # compile and DDP
                tensors[plain] = value.detach().contiguous().clone()
    if not tensors:
        raise Refusal("it holds no state dict", "Save one with torch.save(model.state_dict(), …).")
    save_file(tensors, request["output"])


def explain(error: BaseException) -> tuple[str, str]:
    """Return the cause and the remedy."""
    said = " ".join(str(error).split())
    if isinstance(error, Refusal):
        return error.args[0], error.args[1]
    if isinstance(error, MemoryError) or re.search("allocate memory|not enough memory", said):
        return "torch ran out of memory", "Use --save-run on a larger machine."
    if "trust_remote_code" in said:
        remedy = "If you trust that code, add --trust-remote-code."
        return "it needs Python code of its own to run", remedy
    if "Weights only load failed" in said:
        remedy = "If you trust it, load it yourself and save its state_dict() alone."
        return "it holds more than tensors, and loading the rest could run code", remedy
    remedy = "Check that this Python can load and run it, or name another with --python."
    return f"{type(error).__name__}: {said}", remedy


if __name__ == "__main__":
    # This folder's modules must not hide the packages that torch and transformers import.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    try:
        serve(json.loads(Path(sys.argv[1]).read_text("utf-8")))
    except Exception as error:
        sys.exit("\n" + ERROR_MARK + json.dumps(explain(error)))
