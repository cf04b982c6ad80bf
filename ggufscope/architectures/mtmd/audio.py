"""The audio encoders of mtmd, each with its projector (tools/mtmd/models)."""

from collections.abc import Container
from dataclasses import replace

from ggufscope.architectures.formula import (
    ANY_SIZE,
    Dim,
    Formula,
    Has,
    Operand,
    choose,
    formula,
    smaller,
)
from ggufscope.architectures.keys import Key
from ggufscope.architectures.mtmd import parts as p
from ggufscope.architectures.mtmd.parts import (
    AUDIO,
    OUTPUT_WIDTH,
    Tensors,
    channels,
    linear,
    mlp,
    must,
    norm,
    rows,
)
from ggufscope.architectures.spec import Constraint, Spec, Use

WIDTH, HEADS = AUDIO.width, AUDIO.heads
MEL_BINS = p.key("audio.num_mel_bins")
POSITIONS = "a.position_embd.weight"

_HEAD_SIZE = WIDTH // HEADS
_STACK_FACTOR = p.key("audio.projector.stack_factor")
_UNUSED_STACK_FACTOR = p.key("audio.projector.stack_factor", 0)
_STACKED = AUDIO.embedding_length * _STACK_FACTOR
_PLANE = (p.EVERY_POSITION, p.EVERY_POSITION)
_ODD_KERNEL = p.Tolerant(formula(3), lambda found, _: found % 2 == 1)
_MLP = "mm.a.mlp.{}".format


def _spec(tensors: Tensors, block: Tensors, *demands: Constraint | Key) -> Spec:
    whole = replace(AUDIO.whole_heads, advisory=True)
    return AUDIO.spec(tensors, block, whole, *p.positive(MEL_BINS), *demands)


def _whisper(projector: Tensors, stacks: bool = True) -> Spec:
    """It takes 30 seconds at a time, which are 1,500 positions."""
    tensors = p.table(POSITIONS, WIDTH, 1500, Use.VALUES) + AUDIO.outer_norms
    first = Dim("a.conv1d.1.weight", 2)
    for name, width, out in (("a.conv1d.1", MEL_BINS, ANY_SIZE), ("a.conv1d.2", first, WIDTH)):
        tensors += p.tensor(f"{name}.weight", p.KERNEL, _ODD_KERNEL, width, out)
        tensors += p.bias(name, "B", p.EVERY_POSITION, Dim(f"{name}.weight", 2))
    checked = ("ln1.weight", "ln1.bias", "ln2.weight", "ln2.bias", "attn_q.bias", "attn_v.bias")
    return _spec(
        tensors + projector,
        AUDIO.block(),
        *(must(Has(f"a.blk.0.{name}"), f"a.blk.0.{name} is missing") for name in checked),
        *p.positive(AUDIO.blocks),
        p.without("a.blk.0.attn_k.bias"),
        *(p.positive(_STACK_FACTOR) if stacks else (_UNUSED_STACK_FACTOR,)),
    )


def _ultravox(_: Container[str]) -> Spec:
    half = rows(_MLP(1)) // 2
    tensors = norm("mm.a.norm_pre", _STACKED, "W") + linear(_MLP(1), _STACKED, needs="W")
    tensors += norm("mm.a.norm_mid", half, "W") + linear(_MLP(2), half, OUTPUT_WIDTH, "W")
    return _whisper(tensors)


def _meralion(_: Container[str]) -> Spec:
    tensors = norm("mm.a.norm_pre", _STACKED, "WB") + linear(_MLP(0), _STACKED, needs="WB")
    return _whisper(tensors + p.glu(_MLP(1), _MLP(2), _MLP(3), rows(_MLP(0)), "WB"))


def _glma(_: Container[str]) -> Spec:
    tensors = norm("mm.a.norm_pre", WIDTH, "WB") + mlp(_MLP(1), _MLP(2), _STACKED, "WB")
    return _whisper(tensors + p.token("v.boi", rows(_MLP(2))) + p.token("v.eoi", rows(_MLP(2))))


def _qwen2a(_: Container[str]) -> Spec:
    return _whisper(linear("mm.a.fc", WIDTH, OUTPUT_WIDTH, "WB"), stacks=False)


def _subsampling(name: str, width: Operand, needs: str = "WB", out: Operand = ANY_SIZE) -> Tensors:
    """A convolution over time and frequency, with a stride of 2."""
    return p.conv(name, p.unchecked(3), width, out) + p.bias(name, needs, *_PLANE, channels(name))


def _frequencies(halvings: int) -> Formula:
    step = 1 << halvings
    return (MEL_BINS + (step - 1)) // step


def _qwen3a(_: Container[str]) -> Spec:
    tensors = _subsampling("a.conv2d.1", 1) + _subsampling("a.conv2d.2", channels("a.conv2d.1"))
    tensors += _subsampling("a.conv2d.3", channels("a.conv2d.2"))
    tensors += linear("a.conv_out", channels("a.conv2d.3") * _frequencies(3), WIDTH, "W")
    tensors += p.table(POSITIONS, WIDTH, 13, Use.VALUES) + AUDIO.outer_norms
    return _spec(tensors + mlp(_MLP(1), _MLP(2), WIDTH, "WB"), AUDIO.block(), _UNUSED_STACK_FACTOR)


def _conformer(kernel: Operand, biases: str, conv_norm: str = "conv_norm") -> Tensors:
    """What the three conformers share. `biases` is as `needs` has it, for most of their layers."""
    inner = rows("conv_pw1") // 2
    return (
        *norm("ffn_norm", WIDTH, "W" + biases),
        *mlp("ffn_up", "ffn_down", WIDTH, "W" + biases.lower(), p.broadcast(WIDTH)),
        *norm("ffn_norm_1", WIDTH, "W" + biases),
        *mlp("ffn_up_1", "ffn_down_1", WIDTH, "W" + biases, p.broadcast(WIDTH)),
        *p.only_used(~Has("attn_pre_norm.weight"), norm("ln1", WIDTH, "w" + biases.lower())),
        *norm("ln2", WIDTH, "w" + biases.lower()),
        *linear("conv_pw1", WIDTH, needs="W" + biases),
        *p.misread(p.tensor("conv_dw.weight", Use.VALUES, kernel, inner), "I32"),
        *norm(conv_norm, inner, "WB" if biases else "w"),
        *linear("conv_pw2", inner, p.broadcast(WIDTH), "W" + biases),
    )


def _lfm2a(_: Container[str]) -> Spec:
    layer, size = "a.conv1d.{}".format, p.unchecked(3)
    tensors, width = _subsampling(layer(0), 1), channels(layer(0))
    for depthwise, pointwise in ((2, 3), (5, 6)):
        tensors += p.misread(
            p.tensor(f"{layer(depthwise)}.weight", Use.VALUES, size, size, 1, width)
        )
        tensors += p.bias(layer(depthwise), "B", *_PLANE, width) + p.conv(
            layer(pointwise), p.unchecked(1), width
        )
        width = channels(layer(pointwise))
        tensors += p.bias(layer(pointwise), "B", *_PLANE, width)
    tensors += linear("a.pre_encode.out", width * _frequencies(3), WIDTH, "WB")
    tensors += norm(_MLP(0), WIDTH, "WB") + mlp(_MLP(1), _MLP(3), WIDTH, "WB")
    # Only its shape is used.
    shape = p.table(POSITIONS, p.unchecked(rows(_MLP(3))), 1500)
    block = _conformer(9, "B") + p.attention("attn_", "out", WIDTH, "WB")
    block += norm("norm_conv", WIDTH, "WB") + p.bias("conv_dw", "B", rows("conv_pw1") // 2)
    block += p.values("pos_bias_u", _HEAD_SIZE, HEADS) + p.values("pos_bias_v", _HEAD_SIZE, HEADS)
    block += linear("linear_pos", 512, WIDTH, "W")
    return _spec(tensors + p.misread(shape), block)


def _gemma4a(_: Container[str]) -> Spec:
    layer, out = "a.conv1d.{}".format, "a.pre_encode.out"
    tensors = _subsampling(layer(0), 1, "Wb") + _subsampling(layer(1), channels(layer(0)), "Wb")
    for number in range(2):
        tensors += norm(f"{layer(number)}.norm", channels(layer(number)), "w")
    tensors += linear("a.input_projection", channels(layer(1)) * _frequencies(2), WIDTH)
    tensors += p.when(Has(f"{out}.weight"), linear(out, WIDTH))
    width, claimed = rows(out).otherwise(WIDTH), p.key("audio.projection_dim")
    tensors += norm("mm.a.soft_emb_norm", width, "w")
    tensors += p.expected(linear("mm.a.input_projection", width, p.unchecked(claimed), "W"))
    # The converter exchanges the names of the two norms, and llama.cpp reads them that way.
    block = _conformer(5, "", "norm_conv") + p.expected(AUDIO.separate_qkv("W"))
    block += linear("attn_out", WIDTH, p.broadcast(WIDTH)) + linear("attn_k_rel", WIDTH, WIDTH, "w")
    block += p.tensor("per_dim_scale.weight", Use.VALUES, _HEAD_SIZE, required=False)
    for name in (
        "conv_norm",
        "attn_pre_norm",
        "attn_post_norm",
        "ffn_post_norm",
        "ffn_post_norm_1",
    ):
        block += norm(name, WIDTH, "w")
    return _spec(tensors, block, *p.positive(AUDIO.blocks))


def _granite_speech(_: Container[str]) -> Spec:
    chunk, kernel, reach, window, rate, heads = (
        p.key(f"audio.{name}")
        for name in (
            *("chunk_size", "conv_kernel_size", "max_pos_emb"),
            *("projector.window_size", "projector.downsample_rate", "projector.head_count"),
        )
    )
    tensors = linear("a.input_projection", MEL_BINS, WIDTH, "WB")
    tensors += mlp("a.enc_ctc_out", "a.enc_ctc_out_mid", WIDTH, "WB", p.broadcast(WIDTH))
    tensors += p.tensor("a.proj_query", Use.VALUES, WIDTH, window // rate)
    tensors += norm("a.proj_norm", WIDTH, "WB") + linear("a.proj_linear", WIDTH, OUTPUT_WIDTH, "WB")
    # Newer builds can put the output of several blocks side by side.
    features = choose(p.array("audio.feature_layer").length > 0, ANY_SIZE, WIDTH)
    for prefix in ("a.proj_blk.0.", "a.proj_blk.1."):
        for name, source in (("self_attn_", WIDTH), ("cross_attn_", features)):
            for part, width in (("q", WIDTH), ("k", source), ("v", source), ("out", WIDTH)):
                tensors += linear(prefix + name + part, width, WIDTH, "WB")
            tensors += norm(f"{prefix}{name}norm", WIDTH, "WB")
        tensors += mlp(f"{prefix}ffn_up", f"{prefix}ffn_down", WIDTH, "WB", WIDTH)
        tensors += norm(f"{prefix}ffn_norm", WIDTH, "WB")
    block = _conformer(kernel // 2 * 2 + 1, "B") + AUDIO.separate_qkv("W")
    block += linear("attn_out", WIDTH, p.broadcast(WIDTH), "WB") + norm("norm_conv", WIDTH, "WB")
    used = reach + smaller(chunk, reach + 1)
    block += p.tensor(
        "attn_rel_pos_emb", Use.TABLE, _HEAD_SIZE, p.at_least("attn_rel_pos_emb", used)
    )
    whole = must(heads.divides(WIDTH), "the heads must divide the width")
    return _spec(
        tensors,
        block,
        *p.positive(AUDIO.blocks, chunk, window, rate, heads),
        whole,
        AUDIO.whole_heads,
    )


RECORDS: dict[str, p.Record] = {
    "gemma4a": _gemma4a,
    "glma": _glma,
    "granite_speech": _granite_speech,
    "lfm2a": _lfm2a,
    "meralion": _meralion,
    "musicflamingo": lambda _: _whisper(mlp(_MLP(1), _MLP(2), WIDTH, "WB"), stacks=False),
    "qwen2.5o": _qwen2a,
    "qwen2a": _qwen2a,
    "qwen3a": _qwen3a,
    "ultravox": _ultravox,
    "voxtral": lambda _: _whisper(mlp(_MLP(1), _MLP(2), _STACKED, "W")),
}
