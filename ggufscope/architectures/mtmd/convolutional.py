"""The convolutional vision encoders of mtmd, whose stages are found by the names of tensors."""

from collections.abc import Container
from itertools import count, takewhile

from ggufscope.architectures.formula import ANY_SIZE, Formula, Has, smaller
from ggufscope.architectures.mtmd import parts as p
from ggufscope.architectures.mtmd.parts import (
    IMAGE_SIZE,
    PATCH_SIZE,
    VISION,
    Tensors,
    channels,
    conv,
    norm,
)
from ggufscope.architectures.spec import Spec, Use

_PLANE = (p.EVERY_POSITION, p.EVERY_POSITION)


def _blocks(names: Container[str], prefix: str, *marks: str) -> list[str]:
    """The blocks from 0 on, up to the first that has none of these weights."""
    numbered = (f"{prefix}.{number}" for number in count())
    return list(takewhile(lambda b: any(f"{b}.{m}.weight" in names for m in marks), numbered))


def _yasa2(names: Container[str]) -> Spec:
    """ConvNeXt V2."""
    width = channels("v.patch_embd")
    tensors = list(conv("v.patch_embd", p.unchecked(PATCH_SIZE), 3, needs="Wb"))
    tensors += norm("v.patch_ln", width)
    for stage in (f"v.stage.{number}" for number in count()):
        blocks, down = _blocks(names, f"{stage}.blk", "dw"), f"{stage}.down.conv"
        if f"{down}.weight" in names:
            tensors += norm(f"{stage}.down.ln", width)
            tensors += conv(down, p.unchecked(2), width, needs="Wb")
            width = channels(down)
        elif not blocks:
            break
        for block in blocks:
            tensors += p.depthwise(f"{block}.dw", 7, width, "Wb") + norm(f"{block}.ln", width)
            tensors += p.mlp(f"{block}.pw1", f"{block}.pw2", width, "Wb", p.broadcast(width))
            tensors += norm(f"{block}.grn", p.rows(f"{block}.pw1"))
    tensors += p.mlp("mm.0", "mm.2", width, "Wb")
    has_blocks = Has("v.blk.0.attn_out.weight")
    no_blocks = p.must(VISION.blocks.equals(0) | has_blocks, "it must be 0")
    return VISION.spec(tuple(tensors), (), *p.positive(PATCH_SIZE, IMAGE_SIZE), no_blocks)


class _MobileNet:
    """Collects the layers of MobileNetV5, each as wide as the one before."""

    def __init__(self, names: Container[str]) -> None:
        self.names = names
        self.tensors = list(conv("v.conv_stem.conv", p.unchecked(3), 3))
        self.width = channels("v.conv_stem.conv")
        self.tensors += p.bias("v.conv_stem.conv", "b", *_PLANE, self.width)
        self.tensors += norm("v.conv_stem.bn", self.width, "w")

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.names

    def dense(self, name: str, normed_by: str, size: int = 1) -> None:
        self.tensors += conv(name, p.unchecked(size), self.width)
        self.width = channels(name)
        self.tensors += norm(normed_by, self.width, "w")

    def pointwise(self, name: str) -> None:
        if self.has(f"{name}.conv"):
            self.dense(f"{name}.conv", f"{name}.bn")

    def depthwise(self, name: str, normed_by: str) -> None:
        if self.has(name):
            self.tensors += p.depthwise(name, ANY_SIZE, self.width)
            self.tensors += norm(normed_by, self.width, "w")

    def block(self, name: str) -> None:
        if self.has(f"{name}.conv_exp"):
            self.dense(f"{name}.conv_exp", f"{name}.bn1", 3)
            self.dense(f"{name}.conv_pwl", f"{name}.bn2")
            return
        if self.has(f"{name}.attn.query.proj"):
            self.attention(name)
        else:
            self.depthwise(f"{name}.dw_start.conv", f"{name}.dw_start.bn")
            self.pointwise(f"{name}.pw_exp")
            self.depthwise(f"{name}.dw_mid.conv", f"{name}.dw_mid.bn")
            self.pointwise(f"{name}.pw_proj")
        self.tensors += p.values(f"{name}.layer_scale.gamma", *_PLANE, self.width, required=False)

    def attention(self, name: str) -> None:
        query, key, value, output = (
            f"{name}.attn.{part}.proj" for part in ("query", "key", "value", "output")
        )
        self.tensors += norm(f"{name}.norm", self.width, "w")
        for part in ("key", "value"):
            self.depthwise(f"{name}.attn.{part}.down_conv", f"{name}.attn.{part}.norm")
        self.tensors += conv(query, 1, self.width) + conv(key, 1, self.width)
        self.tensors += conv(value, 1, self.width, channels(key)) + conv(output, 1, channels(query))
        self.width = channels(output)

    def projector(self) -> Tensors:
        return (
            *norm("v.msfa.norm", self.width, "w"),
            *norm("mm.soft_emb_norm", self.width, "W"),
            *p.tensor(
                "mm.input_projection.weight", Use.MATRIX, self.width, p.unchecked(self.width)
            ),
        )


def _gemma3n(names: Container[str]) -> Spec:
    net, ends = _MobileNet(names), list[Formula]()
    marks = ("conv_exp", "dw_start.conv", "pw_exp.conv", "attn.query.proj")
    for stage in range(4):
        for block in (blocks := _blocks(names, f"v.blk.{stage}", *marks)):
            net.block(block)
        ends += [net.width] if blocks else []
    if len(ends) == 4:  # the last two stages are joined
        net.width = ends[2] + ends[3]
    net.pointwise("v.msfa.ffn.pw_exp")
    net.pointwise("v.msfa.ffn.pw_proj")
    positive, scale = p.positive(PATCH_SIZE, IMAGE_SIZE), p.key("vision.projector.scale_factor", 1)
    as_wide = p.must(net.width.equals(VISION.width), "the last layer must have that many channels")
    side = smaller((IMAGE_SIZE + 15) // 16, 16)
    tokens = p.must(
        (IMAGE_SIZE // PATCH_SIZE).equals(side * side), "their ratio must be the number of tokens"
    )
    return VISION.spec((*net.tensors, *net.projector()), (), *positive, scale, as_wide, tokens)


RECORDS: dict[str, p.Record] = {"gemma3nv": _gemma3n, "yasa2": _yasa2}
