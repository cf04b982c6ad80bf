"""Finds the folder from which transformers loads a checkpoint, and downloads one from the Hub."""

import glob
import posixpath
from pathlib import Path
from typing import Any

from ggufscope.compare.checkpoint.files import Checkpoint
from ggufscope.errors import SourceError, UsageError
from ggufscope.sources.names import may_be_on_hub
from ggufscope.text import shorten

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# The config, the tokenizer, and the dense modules of sentence-transformers.
_BESIDE_WEIGHTS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*_Dense/*.safetensors")


def require_loadable(checkpoint: Checkpoint) -> Path | None:
    """Return the checkpoint's folder, or None if it must be downloaded. Raises UsageError."""
    config = checkpoint.open("config.json")
    if config is None or not (checkpoint.filenames or checkpoint.sources[0].filename in _WEIGHTS):
        cause = "--run needs a folder that transformers can load, with its config.json"
        remedy = "Name that folder, or record the model yourself and give the recording as B."
        raise UsageError(cause, source=checkpoint.name, remedy=remedy)
    if config.path:
        return config.path.absolute().parent
    if not (checkpoint.filenames and may_be_on_hub(checkpoint.name)):
        cause = "--run needs a local folder or a Hub repo"
        raise UsageError(cause, source=checkpoint.name, remedy="Download the checkpoint first.")
    return None


def local_folder(checkpoint: Checkpoint, with_code: bool) -> Path:
    """Return the checkpoint's folder. Of a Hub repo, only what a run needs is downloaded."""
    if folder := require_loadable(checkpoint):
        return folder
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    from ggufscope.sources.hub_names import parse_hub_name

    class TerminalBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options["disable"] = None  # off, except on a terminal
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]

    place = parse_hub_name(checkpoint.name)
    assert place  # only the Hub lists a remote folder
    weights = {glob.escape(source.filename) for source, _ in checkpoint.tensors.values()}
    names = [*weights, *_BESIDE_WEIGHTS, *["*.py"] * with_code]
    try:
        snapshot = snapshot_download(
            place.repo,
            repo_type=place.kind,
            revision=place.revision,
            tqdm_class=TerminalBar,
            allow_patterns=[posixpath.join(glob.escape(place.path), name) for name in names],
        )
    except Exception as error:  # of the network, the Hub or the disk
        # The text of an HTTP error may hold a signed link.
        said = getattr(error, "strerror", None) or type(error).__name__
        cause = f"the download for --run failed ({shorten(said)})"
        remedy = "Try again, or fetch it with `hf download` and name that folder."
        raise SourceError(cause, source=checkpoint.name, remedy=remedy) from None
    return Path(snapshot, place.path)
