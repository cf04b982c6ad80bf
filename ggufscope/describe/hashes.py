"""`ls --hash`: the SHA-256 of each file of a model, and a digest of its weights."""

import hashlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.sources.base import Source
from ggufscope.sources.checksums import file_chunks
from ggufscope.text import encode

# Half of a SHA-256, so that nobody takes it for a file's.
_DIGITS = 32


@dataclass(frozen=True, slots=True)
class FileHash:
    source: str
    sha256: str


@dataclass(frozen=True, slots=True)
class Hashes:
    files: tuple[FileHash, ...]
    weights: str | None
    """None if the bytes of some tensor are missing, or not known for certain."""


def hashes_of(model: Model, progress: Progress = no_progress) -> Hashes:
    """Read each file once."""
    tensors = sorted(model.tensors, key=lambda t: (t.shard, t.data_offset, t.nbytes))
    tensors = tensors if _is_whole(model, tensors) else []
    by_shard: dict[int, list[Tensor]] = {number: [] for number in model.shards}
    for tensor in tensors:
        by_shard[tensor.shard].append(tensor)
    files, by_name = [], {}
    for number, shard in model.shards.items():
        sha256, of_tensors = _hash_file(shard.source, by_shard[number], progress)
        files.append(FileHash(shard.source.name, sha256))
        by_name.update(of_tensors)
    return Hashes(tuple(files), _weights_digest(tensors, by_name) if tensors else None)


def _is_whole(model: Model, in_order: list[Tensor]) -> bool:
    """Whether every tensor is there once, with bytes of its own and of a known length."""
    overlap = any(
        a.shard == b.shard and a.data_offset + a.nbytes > b.data_offset
        for a, b in pairwise(in_order)
    )
    unsure = any(tensor.size_estimated or not model.has_data(tensor) for tensor in in_order)
    return not (overlap or unsure or model.partial or len(model.tensors_by_name) < len(in_order))


def _hash_file(
    source: Source, in_order: Iterable[Tensor], progress: Progress
) -> tuple[str, dict[str, bytes]]:
    """Return the SHA-256 of the file, and that of each tensor's bytes."""
    whole, waiting = hashlib.sha256(), deque((t, hashlib.sha256()) for t in in_order)
    done, start = {}, 0
    for chunk in file_chunks(source, progress):
        whole.update(chunk)
        while waiting:
            tensor, digest = waiting[0]
            first, end = tensor.data_offset - start, tensor.data_offset + tensor.nbytes - start
            digest.update(memoryview(chunk)[max(0, first) : end])
            if end > len(chunk):
                break
            done[tensor.name] = waiting.popleft()[1].digest()
        start += len(chunk)
    return whole.hexdigest(), done | {tensor.name: empty.digest() for tensor, empty in waiting}


def _weights_digest(tensors: Iterable[Tensor], by_name: dict[str, bytes]) -> str:
    """Hash a line for each tensor, in order of name. People store these, so the form is fixed."""
    digest = hashlib.sha256()
    for tensor in sorted(tensors, key=lambda tensor: encode(tensor.name)):
        dims = "x".join(map(str, true_dims(tensor)))
        line = f"{by_name[tensor.name].hex()} {tensor.type_id} {dims} {tensor.name}\n"
        digest.update(encode(line))
    return digest.hexdigest()[:_DIGITS]


def true_dims(tensor: Tensor) -> tuple[int, ...]:
    """Return the dims without last axes of length 1, which llama.cpp drops when it writes."""
    dims = tensor.dims
    while dims[-1:] == (1,):
        dims = dims[:-1]
    return dims
