"""An estimate of llama.cpp's compute buffers, on the GPU and on the host.

A buffer holds the masks of one micro-batch and the widest step of the graph. The multiples here
were read off llama.cpp's Vulkan backend: docs/memory.md has the method, and how close they come.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_FLOAT = 4
_CHUNK = 2**30
"""Vulkan allocates in pieces of this size. A larger tensor gets one that nothing else reuses."""


class BlockShape(NamedTuple):
    """What sizes one block's share of the graph. Widths are in values for each token."""

    widest: int
    """Of its dense feed-forward network, or its recurrent mixer."""
    mixer: int
    """0 if it is not recurrent."""
    heads: int
    """0 if it does not attend."""
    query: int
    value: int
    cached: int
    """Of its keys and values, as attention reads them."""
    guest: bool
    """The GPU computes its attention even if the block is on the host."""
    slides: bool
    expert: int
    """Of the experts that one token uses, together."""
    experts_used: int
    expert_bytes: tuple[int, ...]
    """Of each tensor of routed experts."""


@dataclass(frozen=True, slots=True)
class Graph:
    """One micro-batch on its way through the model."""

    tokens: int
    width: int
    logits: int
    cells: int
    sliding_cells: int
    flash_attention: bool

    def buffers(
        self,
        host: Iterable[BlockShape],
        gpu: Iterable[BlockShape],
        visiting: Iterable[BlockShape],
        logits_on_gpu: bool,
    ) -> tuple[int, int]:
        """For the GPU and for the host. `visiting` blocks keep their experts on the host."""
        host, gpu = set(host), set(gpu)
        on_host = self._inputs(host | gpu) + self._host(host, not logits_on_gpu)
        return self._gpu(host, gpu, set(visiting), logits_on_gpu), on_host

    def _rows(self, width: int) -> int:
        return _FLOAT * self.tokens * width

    def _cells(self, block: BlockShape) -> int:
        return self.sliding_cells if block.slides else self.cells

    def _masks(self, blocks: Iterable[BlockShape]) -> int:
        """As float32. Flash attention needs a copy of half that size."""
        kinds = {block.slides: self._cells(block) for block in blocks if block.heads}
        return self._rows(sum(kinds.values()))

    def _inputs(self, blocks: set[BlockShape]) -> int:
        # Without flash attention the values are stored transposed, by a 64-bit index for each.
        values = {block.slides: block.value for block in blocks if block.heads}
        indices = 0 if self.flash_attention else self._rows(2 * sum(values.values()))
        return self._masks(blocks) + indices

    def _scores(self, blocks: Iterable[BlockShape]) -> int:
        if self.flash_attention:
            return 0
        return self._rows(max((self._cells(block) * block.heads for block in blocks), default=0))

    def _host(self, blocks: set[BlockShape], logits: bool) -> int:
        if not blocks:
            return self._rows(2 * self.width)
        attending = {block for block in blocks if not block.guest}
        copies = self._masks(attending) // 2 * self.flash_attention
        scores = self._scores(attending)
        widest = self._rows(max(block.widest for block in blocks))
        query = self._rows(max((block.query for block in attending), default=0))
        # One of the three widest tensors reuses the room of the masks, if there is enough.
        third = widest if widest > max(scores, 2 * copies) else 0
        step = max(2 * widest, 2 * query - self._rows(self.width), self._rows(self.logits) * logits)
        return copies + scores + self._rows(3 * self.width) + third + step

    def _gpu(
        self, host: set[BlockShape], gpu: set[BlockShape], visiting: set[BlockShape], logits: bool
    ) -> int:
        stream = self._rows(self.width)
        guests = {block for block in host if block.guest}
        masks = self._masks(gpu | guests)
        held = masks // 2 if self.flash_attention else self._inputs(gpu | guests)
        # A mask is copied to half its size where the first block that needs it runs.
        fresh = {block for block in gpu if all(_unlike(block, other) for other in host)}
        copied = self._masks(fresh | guests) * self.flash_attention
        scores = self._scores(gpu | guests)
        steps = [3 * stream, *(stream + self._rows(2 * block.mixer) for block in host)]
        steps += [held + self._step(block) for block in gpu]
        for block in (block for block in visiting if block.expert_bytes):
            # Room that was freed is of no use to a larger tensor that comes later.
            weights = max(block.expert_bytes)
            wasted = copied * (weights > copied) + scores * (block in host and scores > weights)
            steps.append(held + wasted + self._visit(block))
        if self.flash_attention:
            keys = max((_FLOAT // 2 * self._cells(b) * b.cached for b in guests), default=0)
            queries = self._rows(max((block.query for block in gpu | guests), default=0))
            steps.append(held + copied + keys + 2 * (stream + queries))
        elif scores:
            twice = scores >= _CHUNK and not any(block.expert_bytes for block in host)
            steps.append(held + scores * (1 + twice) + 3 * stream)
        output = (self._rows(self.logits) + stream) * logits
        return max(steps) + output if output > _CHUNK else max(*steps, output)

    def _step(self, block: BlockShape) -> int:
        experts = max(3 * block.expert, block.expert + 2 * block.experts_used * self.width)
        return self._rows(max(3 * block.widest, 2 * block.query, experts) + 2 * self.width)

    def _visit(self, block: BlockShape) -> int:
        """For a prompt, llama.cpp copies the host's experts to the GPU, one tensor at a time."""
        smallest, largest = min(block.expert_bytes), max(block.expert_bytes)
        weights = largest + (smallest if smallest > _CHUNK else 0)
        return weights + self._rows(block.expert + (block.experts_used + 3) * self.width)


def _unlike(block: BlockShape, other: BlockShape) -> bool:
    return not other.heads or other.slides != block.slides
