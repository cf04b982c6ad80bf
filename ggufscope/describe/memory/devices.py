"""What llama.cpp puts on the GPU and on the host, with compute buffers, and the flags that fit.

A buffer holds the masks of one micro-batch and the widest step of the graph. The multiples here
were read off llama.cpp's Vulkan backend: docs/memory.md has the method, and how close they come.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ggufscope.architectures import keys as k
from ggufscope.architectures.builds import CELL_PADDING, MAX_CONTEXT, padded
from ggufscope.architectures.caches import Caching
from ggufscope.describe.memory.cache import Batching, CachePlan
from ggufscope.describe.memory.weights import routed_experts
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.names import parse_name

_FLOAT = 4
_CHUNK = 2**30
"""Vulkan allocates in pieces of this size. A larger tensor gets one that nothing else reuses."""
_LARGEST_MARGIN = 2**30
"""What llama.cpp's own --fit leaves free. Of less than 8 GiB we leave an eighth."""
_TABLE_CONTEXTS = tuple(2**power for power in range(12, 19))
_LOOKED_UP_ON_HOST = ("token_embd", "position_embd", "token_types", "per_layer_token_embd")
_OUTPUT, _EMBEDDING = "output.weight", "token_embd.weight"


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
    attends_on_gpu: bool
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
        host_experts: Iterable[BlockShape],
        logits_on_gpu: bool,
    ) -> tuple[int, int]:
        """For the GPU and for the host. `host_experts` are the blocks whose experts stay there."""
        host, gpu = set(host), set(gpu)
        on_host = self._inputs(host | gpu) + self._host(host, not logits_on_gpu)
        return self._gpu(host, gpu, set(host_experts), logits_on_gpu), on_host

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
        attending = {block for block in blocks if not block.attends_on_gpu}
        copies = self._masks(attending) // 2 * self.flash_attention
        scores = self._scores(attending)
        widest = self._rows(max(block.widest for block in blocks))
        query = self._rows(max((block.query for block in attending), default=0))
        # One of the three widest tensors reuses the room of the masks, if there is enough.
        third = widest if widest > max(scores, 2 * copies) else 0
        step = max(2 * widest, 2 * query - self._rows(self.width), self._rows(self.logits) * logits)
        return copies + scores + self._rows(3 * self.width) + third + step

    def _gpu(
        self,
        host: set[BlockShape],
        gpu: set[BlockShape],
        host_experts: set[BlockShape],
        logits: bool,
    ) -> int:
        stream = self._rows(self.width)
        offloaded = {block for block in host if block.attends_on_gpu}
        masks = self._masks(gpu | offloaded)
        held = masks // 2 if self.flash_attention else self._inputs(gpu | offloaded)
        # A mask is copied to half its size where the first block that needs it runs.
        fresh = {block for block in gpu if all(_unlike(block, other) for other in host)}
        copied = self._masks(fresh | offloaded) * self.flash_attention
        scores = self._scores(gpu | offloaded)
        steps = [3 * stream, *(stream + self._rows(2 * block.mixer) for block in host)]
        steps += [held + self._step(block) for block in gpu]
        for block in (block for block in host_experts if block.expert_bytes):
            # Room that was freed is of no use to a larger tensor that comes later.
            weights = max(block.expert_bytes)
            wasted = copied * (weights > copied) + scores * (block in host and scores > weights)
            steps.append(held + wasted + self._expert_copy(block))
        if self.flash_attention:
            keys = max((_FLOAT // 2 * self._cells(b) * b.cached for b in offloaded), default=0)
            queries = self._rows(max((block.query for block in gpu | offloaded), default=0))
            steps.append(held + copied + keys + 2 * (stream + queries))
        elif scores:
            twice = scores >= _CHUNK and not any(block.expert_bytes for block in host)
            steps.append(held + scores * (1 + twice) + 3 * stream)
        output = (self._rows(self.logits) + stream) * logits
        return max(steps) + output if output > _CHUNK else max(*steps, output)

    def _step(self, block: BlockShape) -> int:
        experts = max(3 * block.expert, block.expert + 2 * block.experts_used * self.width)
        return self._rows(max(3 * block.widest, 2 * block.query, experts) + 2 * self.width)

    def _expert_copy(self, block: BlockShape) -> int:
        """For a prompt, llama.cpp copies the host's experts to the GPU, one tensor at a time."""
        smallest, largest = min(block.expert_bytes), max(block.expert_bytes)
        weights = largest + (smallest if smallest > _CHUNK else 0)
        return weights + self._rows(block.expert + (block.experts_used + 3) * self.width)


def _unlike(block: BlockShape, other: BlockShape) -> bool:
    return not other.heads or other.slides != block.slides


@dataclass(frozen=True, slots=True)
class Offload:
    """llama.cpp's -ngl and --n-cpu-moe."""

    gpu_layers: int
    """The output counts as one. It goes first, and then the blocks from the last one down."""
    cpu_experts: int = 0
    """How many of the first blocks keep their routed experts on the host."""


@dataclass(frozen=True, slots=True)
class Share:
    """What one side holds."""

    weights_bytes: int
    cache_bytes: int
    compute_bytes: int
    """An estimate."""

    @property
    def bytes(self) -> int:
        return self.weights_bytes + self.cache_bytes + self.compute_bytes


class Placer:
    """Splits one model between the GPU and the host. A bad key raises UnknownValueError."""

    def __init__(self, hparams: Hyperparameters, plan: CachePlan, projector_bytes: int) -> None:
        assert hparams.spec
        cache, tensors = hparams.spec.cache, hparams.model.tensors_by_name
        self.blocks: int = hparams.value(k.BLOCK_COUNT)
        self._plan, self._projector_bytes = plan, projector_bytes
        self._width: int = hparams.value(k.EMBEDDING_LENGTH)
        by_block: dict[int, list[Tensor]] = defaultdict(list)
        self._input_bytes = self._output_bytes = 0
        for tensor in tensors.values():
            name = parse_name(tensor.name)
            if name.layer is not None and name.stack.endswith("blk"):
                by_block[name.layer].append(tensor)
            elif name.role in _LOOKED_UP_ON_HOST:
                self._input_bytes += tensor.nbytes
            else:
                self._output_bytes += tensor.nbytes
        run = hparams.where(~cache.predicts)
        self.looped = bool(hparams.where(cache.passes > 1))
        """Its blocks run several times, and -ngl counts every pass."""
        self._weights = {n: sum(tensor.nbytes for tensor in by_block[n]) for n in run}
        self._shapes = {n: _shape(hparams, cache, n, by_block[n], plan.batching) for n in run}
        generates = cache.cached or any(entry.name == _OUTPUT for entry in hparams.spec.tensors)
        tied = tensors.get(_EMBEDDING) if generates and _OUTPUT not in tensors else None
        head = tied or tensors.get(_OUTPUT)
        self._copied_bytes = tied.nbytes if tied else 0
        self._logits = head.dims[-1] if head and head.dims else 0

    @property
    def whole(self) -> Offload:
        """Every layer on the GPU."""
        return Offload(self.blocks + 1)

    @property
    def has_experts(self) -> bool:
        return any(shape.expert_bytes for shape in self._shapes.values())

    def place(self, offload: Offload, context: int) -> tuple[Share, Share]:
        """The GPU's share and the host's."""
        first = max(0, self.blocks + 1 - offload.gpu_layers)
        output_on_gpu = offload.gpu_layers > 0
        gpu = {n: shape for n, shape in self._shapes.items() if n >= first}
        host = [shape for n, shape in self._shapes.items() if n < first]
        held_back = [shape for n, shape in gpu.items() if n < offload.cpu_experts]
        moved = sum(map(self._weights.__getitem__, gpu)) + self._output_bytes * output_on_gpu
        moved -= sum(sum(shape.expert_bytes) for shape in held_back)
        loaded = self._input_bytes + self._output_bytes + sum(self._weights.values())
        added = self._projector_bytes + self._copied_bytes * output_on_gpu
        caches = self._plan.block_bytes(context)
        cached = sum(size for n, size in caches.items() if n >= first)
        graph = self._graph(context)
        compute = graph.buffers(host, gpu.values(), host + held_back, output_on_gpu)
        return (
            Share(moved + added, cached, compute[0]),
            Share(loaded - moved, sum(caches.values()) - cached, compute[1]),
        )

    def on_gpu(self, context: int) -> int:
        """The bytes on a GPU that has every layer."""
        return self.place(self.whole, context)[0].bytes

    def without_gpu(self, context: int) -> int:
        """The bytes on a host that has every layer."""
        return self.place(Offload(0), context)[1].bytes + self._projector_bytes

    def compute(self, context: int) -> int:
        """The larger compute buffer of those two cases."""
        gpu, host = self.place(self.whole, context)[0], self.place(Offload(0), context)[1]
        return max(gpu.compute_bytes, host.compute_bytes)

    def _graph(self, context: int) -> Graph:
        plan, cells = self._plan, padded(context)
        sliding = (cell.cells(context) for cell in plan.layers if cell.kind == "sliding")
        tokens = min(plan.batching.ubatch, cells * plan.sequences)
        attended = cells if plan.layers else tokens
        flash = plan.batching.flash_attention
        return Graph(
            tokens, self._width, self._logits, attended, max(sliding, default=attended), flash
        )


def _shape(
    hparams: Hyperparameters, cache: Caching, layer: int, tensors: list[Tensor], batching: Batching
) -> BlockShape:
    routed = routed_experts(tensors)
    weights = (t for t in tensors if t.name.endswith(".weight") and t.dims)
    matrices = {parse_name(t.name).role: t.dims for t in weights}
    widths = [dims[0] for role, dims in matrices.items() if role in ("ffn_down", "ffn_down_shexp")]
    mixing = (dims for role, dims in matrices.items() if len(dims) == 2 and "ffn" not in role)
    mixer = max(map(max, mixing), default=0) if hparams.value(cache.recurrent, layer) else 0
    heads = hparams.value(k.HEAD_COUNT, layer) if hparams.value(cache.attends, layer) else 0
    latent = bool(hparams.value(cache.latent, layer))
    used = hparams.value(k.EXPERT_USED_COUNT, layer) if routed else 0
    return BlockShape(
        widest=max([mixer, *widths]),
        mixer=mixer,
        heads=heads,
        query=heads * hparams.value(k.KEY_LENGTH, layer),
        value=hparams.value(k.HEAD_COUNT_KV * k.VALUE_LENGTH, layer),
        cached=hparams.value(k.HEAD_COUNT_KV * (k.KEY_LENGTH + k.VALUE_LENGTH), layer),
        attends_on_gpu=bool(heads)
        and ("attn_sinks" in matrices or (latent and batching.flash_attention)),
        slides=bool(hparams.value(cache.sliding, layer)),
        expert=used * (matrices.get("ffn_down_exps") or (0,))[0],
        experts_used=used,
        expert_bytes=tuple(tensor.nbytes for tensor in routed),
    )


@dataclass(frozen=True, slots=True)
class Choice:
    """The flags that put the most on the GPU at one context."""

    context: int
    gpu_layers: int
    n_cpu_moe: int
    gpu_bytes: int


@dataclass(frozen=True, slots=True)
class Advice:
    """What fits on a GPU of `bytes`."""

    bytes: int
    margin_bytes: int
    ok: bool
    """Whether any layer fits at the context that was asked for."""
    layers: int
    """All the model's, as -ngl counts them."""
    whole_context: int | None
    """The longest at which every layer fits, up to the trained one or a longer one asked for.
    0 if there is none; None if nothing limits it."""
    contexts: tuple[Choice, ...]

    def at(self, context: int) -> Choice:
        return next(choice for choice in self.contexts if choice.context == context)

    def is_whole(self, choice: Choice) -> bool:
        return choice.gpu_layers == self.layers and not choice.n_cpu_moe


@dataclass(frozen=True, slots=True)
class Fit:
    """The context at which the whole model fits in `bytes`, of a GPU or of the host."""

    bytes: int
    context: int | None
    """The longest that fits, up to the trained one. 0 if none does; None if nothing limits it."""
    memory_context: int | None
    """The same, if memory were the only limit."""
    ok: bool
    """Whether the context that was asked for fits or, if none was, any at all."""
    margin_bytes: int


def find_fit(placer: Placer, size: int, asked: int | None, trained: int | None) -> Fit:
    """It must fit a GPU as `advise` fills one, and also a host that has no GPU."""
    margin = _margin(size)
    longest = _longest(
        lambda n: placer.on_gpu(n) <= size - margin and placer.without_gpu(n) <= size
    )
    ok = longest is None or longest >= (asked or 1)
    return Fit(size, _least(longest, trained), longest, ok, margin)


def advise(placer: Placer, vram: int, context: int, trained: int | None) -> Advice:
    margin = _margin(vram)
    room, most = vram - margin, trained and max(trained, context)
    whole = _least(_longest(lambda n: placer.on_gpu(n) <= room), most)
    others = (other for other in _TABLE_CONTEXTS if other <= (trained or context))
    choices = {n: _best(placer, room, n) for n in sorted({context, whole or context, *others})}
    ok = choices[context].gpu_layers > 0
    return Advice(vram, margin, ok, placer.whole.gpu_layers, whole, tuple(choices.values()))


def _margin(size: int) -> int:
    return min(_LARGEST_MARGIN, size // 8)


def _longest(fits: Callable[[int], bool]) -> int | None:
    """The longest context that fits: 0 if none does, and None if all do."""
    contexts = range(CELL_PADDING, MAX_CONTEXT + 1, CELL_PADDING)
    fitting = bisect_left(contexts, True, key=lambda context: not fits(context))
    return None if fitting == len(contexts) else fitting * CELL_PADDING


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _best(placer: Placer, room: int, context: int) -> Choice:
    for offload in _fullest_first(placer):
        if (needed := placer.place(offload, context)[0].bytes) <= room:
            break
    return Choice(context, offload.gpu_layers, offload.cpu_experts, needed)


def _fullest_first(placer: Placer) -> Iterator[Offload]:
    """Experts leave the GPU first: a token uses few of them, and all of the rest."""
    most = placer.blocks if placer.has_experts else 0
    yield from (Offload(placer.blocks + 1, count) for count in range(most + 1))
    yield from (Offload(layers, most) for layers in range(placer.blocks, 0, -1))
    yield Offload(0)
