"""What llama.cpp puts on the GPU, and what it leaves on the host."""

from collections import defaultdict
from dataclasses import dataclass

from ggufscope.analysis.context import padded
from ggufscope.analysis.description.summary import routed_experts
from ggufscope.analysis.memory.cache import Batching, CachePlan
from ggufscope.analysis.memory.compute import BlockShape, Graph
from ggufscope.architectures import keys as k
from ggufscope.architectures.caches import Caching
from ggufscope.formats.header import Tensor
from ggufscope.model.hyperparameters import Hyperparameters, Unknowable
from ggufscope.model.names import parse_name

_LOOKED_UP_ON_HOST = ("token_embd", "position_embd", "token_types", "per_layer_token_embd")
_OUTPUT, _EMBEDDING = "output.weight", "token_embd.weight"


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
    """Shares one model between the two sides. Raises Unknowable if a key is at fault."""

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
        if hparams.where(cache.passes > 1):
            raise Unknowable("its blocks run several times, and -ngl counts every pass")
        self._weights = {n: sum(tensor.nbytes for tensor in by_block[n]) for n in run}
        self._shapes = {n: _shape(hparams, cache, n, by_block[n], plan.batching) for n in run}
        generates = cache.cached or any(entry.name == _OUTPUT for entry in hparams.spec.tensors)
        tied = tensors.get(_EMBEDDING) if generates and _OUTPUT not in tensors else None
        head = tied or tensors.get(_OUTPUT)
        self._copied_bytes = tied.nbytes if tied else 0
        self._logits = head.dims[-1] if head and head.dims else 0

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

    def _graph(self, context: int) -> Graph:
        plan, cells = self._plan, padded(context)
        sliding = (cell.cells(context) for cell in plan.slots if cell.kind == "sliding")
        tokens = min(plan.batching.ubatch, cells * plan.sequences)
        attended = cells if plan.slots else tokens
        flash = plan.batching.flash_attention
        return Graph(
            tokens, self._width, self._logits, attended, max(sliding, default=attended), flash
        )


def _shape(
    hparams: Hyperparameters, cache: Caching, layer: int, tensors: list[Tensor], batching: Batching
) -> BlockShape:
    routed = routed_experts(tensors)
    matrices = {parse_name(t.name).role: t.dims for t in tensors if t.name.endswith(".weight")}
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
        guest=bool(heads) and ("attn_sinks" in matrices or (latent and batching.flash_attention)),
        slides=bool(hparams.value(cache.sliding, layer)),
        expert=used * (matrices.get("ffn_down_exps") or (0,))[0],
        experts_used=used,
        expert_bytes=tuple(tensor.nbytes for tensor in routed),
    )
