"""The vision transformers of mtmd, each with its projector (tools/mtmd/models)."""

from collections.abc import Container
from functools import partial

from ggufscope.architectures.formula import (
    ANY_SIZE,
    LAYER,
    NEVER,
    Dim,
    Formula,
    Has,
    choose,
    formula,
    larger,
)
from ggufscope.architectures.keys import Key
from ggufscope.architectures.mtmd import parts as p
from ggufscope.architectures.mtmd.parts import (
    IMAGE_SIZE,
    OUTPUT_WIDTH,
    PATCH_SIZE,
    VISION,
    Tensors,
    linear,
    mlp,
    must,
    norm,
    rows,
)
from ggufscope.architectures.spec import Constraint, Spec, Stack, Use

WIDTH, HEADS, BLOCKS = VISION.width, VISION.heads, VISION.blocks
SIDE = IMAGE_SIZE // PATCH_SIZE
PATCHES = SIDE * SIDE
POSITIONS, CLASS = "v.position_embd.weight", "v.class_embd"
MIN_PIXELS, MAX_PIXELS = p.key("vision.image_min_pixels"), p.key("vision.image_max_pixels")
WINDOW_SIZE = p.key("vision.window_size")

_PIXEL_LIMITS = (
    *p.positive(MIN_PIXELS),
    must(MIN_PIXELS <= MAX_PIXELS, "the least must not be above the most"),
)
_ROPE = (
    must((WIDTH // HEADS % 4).equals(0), "2-D RoPE needs a head size that 4 divides"),
    *p.positive(BLOCKS),
)
_FIXED_SIZE = must(IMAGE_SIZE >= PATCH_SIZE, "an image must hold a patch")
# With a stride of 2 and padding of 1, a kernel of 4 gives as many outputs as one of 3.
_STRIDED_KERNEL = p.Tolerant(formula(3), lambda found, _: found == 4)
_NO_CLASS = p.without(CLASS)


def _scale_factor(default: int | None) -> Key:
    return p.key("vision.projector.scale_factor", default)


def _merge_size(default: int = 2) -> Key:
    return p.key("vision.spatial_merge_size", default)


def _merged(side: Formula) -> Formula:
    return WIDTH * side * side


def _pairs(merge: Key) -> tuple[Constraint, ...]:
    """For a graph that merges 2 x 2 patches, whatever the key says."""
    return (*p.positive(merge), p.should(merge.equals(2), "it should be 2"))


def _kernel(name: str = "v.patch_embd.weight", out: Formula = WIDTH) -> Tensors:
    side = p.at_most(PATCH_SIZE)
    return p.tensor(name, p.KERNEL, side, side, 3, out)


_PATCHES = _kernel() + p.bias("v.patch_embd", "b", WIDTH)
_TWO_FRAMES = _kernel() + _kernel("v.patch_embd.weight.1", p.broadcast(WIDTH))
_STEM = _PATCHES + VISION.outer_norms
_RESIZED = _STEM + p.grid(POSITIONS, WIDTH)
_FIXED = _STEM + p.expected(p.values(POSITIONS, WIDTH, PATCHES))
_WITH_CLASS = p.token(CLASS, WIDTH) + p.values(POSITIONS, WIDTH, PATCHES + 1)
_OLDER_BLOCK = VISION.block(ffn=VISION.swappable_feed_forward)


def _vit(
    tensors: Tensors,
    *demands: Constraint | Key,
    block: Tensors | None = None,
    stacks: tuple[Stack, ...] = (),
) -> Spec:
    general = (*p.positive(PATCH_SIZE), VISION.whole_heads)
    return VISION.spec(tensors, block or VISION.block(), *general, *demands, stacks=stacks)


def _llava(projector: Tensors, *demands: Constraint, skipped: int = 1) -> Spec:
    """CLIP, up to the deepest feature layer. By default the last block is not run."""
    count = p.FEATURE_LAYER.length
    depth = choose(count > 0, p.FEATURE_LAYER.largest(count), BLOCKS - skipped)
    runs = depth > LAYER
    block = VISION.block(p.when(runs, VISION.separate_qkv()), VISION.swappable_feed_forward)
    tensors = _STEM + p.when(Has(CLASS), p.token(CLASS, WIDTH))
    tensors += p.table(POSITIONS, WIDTH, PATCHES + Has(CLASS)) + projector
    reach = must(depth <= BLOCKS, "no feature layer may lie past the last block")
    return _vit(tensors, _FIXED_SIZE, reach, *demands, block=p.only_used(runs, block))


_FEATURES = WIDTH * larger(p.FEATURE_LAYER.length, 1)
_SIDE_OF_24 = must(SIDE.equals(24), "an image must be 24 patches wide")


def _mlp(names: Container[str]) -> Spec:
    if "mm.3.weight" not in names:
        return _llava(mlp("mm.0", "mm.2", _FEATURES, "WB"))
    norms = norm("mm.1", rows("mm.0"), "WB") + norm("mm.4", rows("mm.3"), "WB")  # Yi-VL
    return _llava(mlp("mm.0", "mm.3", _FEATURES, "WB") + norms)


def _ldp(_: Container[str]) -> Spec:
    tensors = mlp("mm.model.mlp.1", "mm.model.mlp.3", _FEATURES, "WB")
    width = rows("mm.model.mlp.3")
    for number, size in ((1, formula(3)), (2, _STRIDED_KERNEL)):
        block = f"mm.model.mb_block.{number}.block"
        tensors += p.depthwise(f"{block}.0.0", size, width) + norm(f"{block}.0.1", width, "WB")
        tensors += mlp(f"{block}.1.fc1", f"{block}.1.fc2", width, "WB", p.broadcast(width))
        tensors += linear(f"{block}.2.0", width, width, "W") + norm(f"{block}.2.1", width, "WB")
    return _llava(tensors, _SIDE_OF_24)


def _ldpv2(_: Container[str]) -> Spec:
    tensors = mlp("mm.model.mlp.0", "mm.model.mlp.2", _FEATURES, "WB")
    tensors += p.depthwise("mm.model.peg.0", 3, rows("mm.model.mlp.2"), "WB")
    return _llava(tensors, _SIDE_OF_24)


def _glm_edge(_: Container[str]) -> Spec:
    layer = "adapter.linear.{}".format
    width, out = rows(layer("linear")), rows(layer("dense_4h_to_h"))
    tensors = p.conv("adapter.conv", p.at_most(2), _FEATURES, needs="WB")
    tensors += linear(layer("linear"), p.channels("adapter.conv"), needs="W")
    tensors += norm(layer("norm1"), width, "WB")
    tensors += p.glu(layer("dense_h_to_4h"), layer("gate"), layer("dense_4h_to_h"), width)
    return _llava(tensors + p.token("adapter.boi", out) + p.token("adapter.eoi", out), skipped=0)


# MiniCPM-V looks up positions in a grid of 70 x 70, of which an image may not reach the end.
_BUCKETS = p.tensor(POSITIONS, Use.TABLE, p.broadcast(WIDTH), p.unchecked(70 * 70))


def _resampler(_: Container[str]) -> Spec:
    version, width = p.MINICPMV_VERSION, Dim("resampler.proj.weight")
    has_64 = ((version >= 3) & (version <= 6)) | version.equals(100045)
    queries = p.MINICPMV_QUERY_NUM.otherwise(choose(has_64, 64, 96))
    tensors = _STEM + _BUCKETS + linear("resampler.proj", OUTPUT_WIDTH, width, "W")
    tensors += p.unused("resampler.pos_embed_k") + linear("resampler.kv", WIDTH, width, "W")
    tensors += p.tensor("resampler.query", Use.VALUES, width, queries)
    tensors += p.attention("resampler.attn.", "out", width, "WB")
    for name in ("q", "kv", "post"):
        tensors += norm(f"resampler.ln_{name}", width, "WB")
    return _vit(tensors, _FIXED_SIZE, _NO_CLASS, block=_OLDER_BLOCK)


def _minicpmv4_6(_: Container[str]) -> Spec:
    merger, insert = "v.vit_merger.{}".format, p.array("vision.wa_layer_indexes")
    tensors = _STEM + _BUCKETS + norm(merger("ln1"), WIDTH, "WB")
    tensors += p.attention(merger("attn_"), "out", WIDTH, "Wb")
    tensors += norm(merger("ds_ln"), 4 * WIDTH, "WB")
    tensors += mlp(merger("ds_ffn_up"), merger("ds_ffn_down"), 4 * WIDTH, "Wb", WIDTH)
    tensors += norm("mm.input_norm", 4 * WIDTH, "Wb") + mlp("mm.up", "mm.down", 4 * WIDTH, "Wb")
    within = must(insert < BLOCKS, "the merger must follow one of the blocks")
    block = VISION.block(VISION.separate_qkv())
    return _vit(tensors, _FIXED_SIZE, _NO_CLASS, within, _scale_factor(4), block=block)


def _gemma3(_: Container[str]) -> Spec:
    scale = _scale_factor(4)
    tensors = _FIXED + norm("mm.soft_emb_norm", WIDTH, "W")
    tensors += p.tensor("mm.input_projection.weight", p.KERNEL, OUTPUT_WIDTH, WIDTH)
    fits = must(scale <= SIDE, "the pooling must fit in an image")
    return _vit(tensors, *p.positive(scale), fits, block=_OLDER_BLOCK)


def _gemma4(_: Container[str]) -> Spec:
    tensors = (
        _kernel() + VISION.outer_norms + linear("mm.input_projection", WIDTH, OUTPUT_WIDTH, "W")
    )
    tensors += p.tensor(
        POSITIONS, Use.TABLE, p.unchecked(WIDTH), ANY_SIZE, larger(Dim(POSITIONS, 2), 2)
    )
    standardized = p.values("v.std_bias", WIDTH) + p.values("v.std_scale", WIDTH)
    tensors += p.when(Has("v.std_bias") & Has("v.std_scale"), standardized)
    block = VISION.scaled_block("attn_post_norm", "ffn_post_norm")
    normed = choose(Dim("attn_q_norm.weight").equals(WIDTH), WIDTH, WIDTH // HEADS)
    block += norm("attn_q_norm", normed, "w") + norm("attn_k_norm", normed, "w")
    return _vit(tensors, *p.positive(_scale_factor(3)), *_ROPE, block=block)


def _idefics3(_: Container[str]) -> Spec:
    scale = _scale_factor(None)
    tensors = _FIXED + linear("mm.model.fc", _merged(scale), OUTPUT_WIDTH, "W")
    edge = p.key("vision.preproc_image_size", 0)
    return _vit(tensors, _FIXED_SIZE, *p.positive(scale), edge, block=_OLDER_BLOCK)


def _lfm2(_: Container[str]) -> Spec:
    scale = _scale_factor(None)
    tensors = norm("mm.input_norm", _merged(scale)) + mlp("mm.1", "mm.2", _merged(scale), "WB")
    return _vit(_RESIZED + tensors, *p.positive(scale))


def _janus_pro(_: Container[str]) -> Spec:
    return _vit(_FIXED + mlp("mm.0", "mm.1", WIDTH, "WB"), _FIXED_SIZE)


def _phi4(_: Container[str]) -> Spec:
    return _vit(_RESIZED + mlp("mm.0", "mm.2", WIDTH, "WB"), *_PIXEL_LIMITS)


def _pixtral(_: Container[str], breaks: bool = True) -> Spec:
    merge, merges = _merge_size(1), Has("mm.patch_merger.weight")
    merger = linear("mm.patch_merger", _merged(merge), needs="W") + norm(
        "mm.input_norm", WIDTH, "W"
    )
    tensors = (
        _PATCHES + p.expected(norm("v.pre_ln", WIDTH, "w")) + p.when(merges | (merge > 1), merger)
    )
    tensors += VISION.outer_norm("post_ln")
    tensors += mlp("mm.1", "mm.2", choose(merges, rows("mm.patch_merger"), WIDTH), "Wb")
    if breaks:
        tensors += p.values("v.token_embd.img_break", rows("mm.2"))
        return _vit(tensors, *p.positive(merge), *_ROPE, _NO_CLASS)
    edge = p.key("vision.preproc_image_size", IMAGE_SIZE)
    return _vit(tensors, *p.positive(merge, edge), *_ROPE, _NO_CLASS)


def _qwen2vl(_: Container[str], windows: bool = False) -> Spec:
    pattern = p.key("vision.n_wa_pattern", None if windows else 0)
    claimed = p.key("vision.projection_dim")  # it is used to undo the order of the windows
    out = choose(pattern > 0, claimed, OUTPUT_WIDTH)
    return _vit(
        _TWO_FRAMES + VISION.outer_norms + mlp("mm.0", "mm.2", 4 * WIDTH, "WB", out),
        must(~pattern.equals(1), "some blocks must have windows, or it must be 0"),
        must(pattern.equals(0) | (claimed > 0), "windows need the output width"),
        *_pairs(_merge_size()),
        *_ROPE,
        _NO_CLASS,
        p.without("v.patch_embd.bias"),
        block=VISION.block(VISION.separate_qkv("WB"), VISION.swappable_feed_forward),
    )


def _qwen3vl(_: Container[str]) -> Spec:
    merge = _merge_size()
    tensors = _TWO_FRAMES + p.bias("v.patch_embd", "B", WIDTH) + p.grid(POSITIONS, WIDTH)
    tensors += VISION.outer_norms + mlp("mm.0", "mm.2", 4 * WIDTH, "WB")
    out = Dim("mm.2.weight", 1, whole=True)
    deep = norm("norm", _merged(merge)) + linear("fc1", _merged(merge))
    deep += linear("fc2", rows("fc1"), p.unchecked(out))
    return _vit(
        tensors,
        p.key("vision.n_wa_pattern", 0),
        *_pairs(merge),
        *_ROPE,
        _NO_CLASS,
        block=VISION.block(VISION.fused_qkv("WB")),
        stacks=(Stack("v.deepstack", BLOCKS, p.when(Has("fc1.weight"), deep)),),
    )


def _mimovl(_: Container[str]) -> Spec:
    merge, kv_heads = _merge_size(), p.key("vision.attention.head_count_kv")
    mode, all_heads = p.array("vision.wa_pattern_mode", required=True), HEADS + 2 * kv_heads
    head_size = Dim("v.blk.0.attn_qkv.weight", 1, whole=True) // all_heads
    block = norm("ln1", WIDTH) + norm("ln2", WIDTH) + VISION.feed_forward()
    block += linear("attn_qkv", WIDTH, p.unchecked(head_size.otherwise(8) * all_heads), "WB")
    block += linear("attn_out", head_size * HEADS, WIDTH)
    block += p.when(mode >= 0, p.tensor("attn_sinks", Use.VALUES, HEADS))
    tensors = _TWO_FRAMES + norm("v.post_ln", WIDTH) + mlp("mm.0", "mm.2", _merged(merge), "W")
    return VISION.spec(
        tensors,
        block,
        WINDOW_SIZE,
        *p.positive(PATCH_SIZE, BLOCKS, merge, kv_heads),
        must(kv_heads.divides(HEADS), "the key heads must divide the query heads"),
        must(mode.length.equals(BLOCKS), "there must be one mode for each block"),
        *_PIXEL_LIMITS,
        _NO_CLASS,
    )


def _youtuvl(_: Container[str]) -> Spec:
    tensors = linear("v.patch_embd", 3 * PATCH_SIZE * PATCH_SIZE, WIDTH) + VISION.outer_norms
    tensors += norm("mm.input_norm", WIDTH, "W") + mlp("mm.0", "mm.2", 4 * WIDTH, "WB")
    windows = (WINDOW_SIZE, p.array("vision.wa_layer_indexes", required=True))
    block = VISION.block(VISION.separate_qkv("WB"))
    return _vit(tensors, *windows, *_pairs(_merge_size()), *_ROPE, _NO_CLASS, block=block)


def _glm4v(_: Container[str]) -> Spec:
    merge = _merge_size()
    tensors = _TWO_FRAMES + p.bias("v.patch_embd", "B", WIDTH) + norm("v.norm_embd", WIDTH)
    tensors += VISION.outer_norms + p.when(Has(POSITIONS), p.grid(POSITIONS, WIDTH))
    tensors += p.conv("mm.patch_merger", p.at_most(merge), WIDTH, needs="WB")
    tensors += linear("mm.model.fc", p.channels("mm.patch_merger"), needs="W")
    tensors += norm("mm.post_norm", rows("mm.model.fc"), "Wb")
    tensors += p.glu("mm.up", "mm.gate", "mm.down", rows("mm.model.fc"), "Wb")
    return _vit(tensors, *_pairs(merge), *_ROPE, _NO_CLASS)


def _normed_merger(merge: Formula, up: str = "mm.1") -> Tensors:
    return norm("mm.input_norm", WIDTH, "WB") + mlp(up, "mm.2", _merged(merge), "WB")


def _kimivl(_: Container[str]) -> Spec:
    scale = _scale_factor(None)
    return _vit(_RESIZED + _normed_merger(scale), *p.positive(scale), *_ROPE, _NO_CLASS)


def _kimik25(_: Container[str]) -> Spec:
    scale = _scale_factor(None)
    tensors = _STEM + p.tensor(POSITIONS, Use.VALUES, WIDTH, ANY_SIZE, ANY_SIZE)
    least, most = (p.key(f"vision.image_{end}_pixels", 0) for end in ("min", "max"))
    ordered = must(most.equals(0) | (least <= most), "the least must not be above the most")
    return _vit(tensors + _normed_merger(scale), *p.positive(scale), ordered, *_ROPE, _NO_CLASS)


def _paddleocr(_: Container[str]) -> Spec:
    return _vit(_RESIZED + _normed_merger(formula(2)), *_PIXEL_LIMITS, *_ROPE, _NO_CLASS)


def _dots_ocr(_: Container[str]) -> Spec:
    scale = _scale_factor(None)
    tensors = _PATCHES + VISION.outer_norm("pre_ln") + norm("mm.post_norm", WIDTH, "W")
    return _vit(tensors + _normed_merger(scale, "mm.0"), *p.positive(scale), *_PIXEL_LIMITS, *_ROPE)


def _hunyuan(_: Container[str], ocr: bool = False) -> Spec:
    merge, out = _merge_size(), rows("mm.model.fc")
    tensors = _STEM + norm("mm.pre_norm", WIDTH, "W")
    tensors += p.grid(POSITIONS, WIDTH) if ocr else p.misread(p.grid(POSITIONS, WIDTH))
    tensors += p.conv("mm.0", p.at_most(merge), WIDTH, needs="WB")
    tensors += p.conv("mm.2", 1, p.channels("mm.0"), needs="WB")
    tensors += p.token("v.image_newline", p.channels("mm.2"))
    tensors += linear("mm.model.fc", p.channels("mm.2"), OUTPUT_WIDTH, "WB")
    tensors += p.token("mm.image_begin", out) + p.token("mm.image_end", out)
    tensors += norm("mm.post_norm", out, "W")
    return _vit(tensors, *p.positive(merge), *(_PIXEL_LIMITS if ocr else ()))


def _step3vl(_: Container[str]) -> Spec:
    # The size of an image is fixed, and what is left over of it can make room for a wider kernel.
    tensors = p.conv("v.patch_embd", p.unchecked(PATCH_SIZE), 3, WIDTH, "Wb") + VISION.outer_norms
    tensors += p.grid(POSITIONS, p.broadcast(WIDTH))  # most images need no interpolation
    tensors += p.conv("mm.0", _STRIDED_KERNEL, WIDTH, needs="Wb")
    tensors += p.conv("mm.1", _STRIDED_KERNEL, p.channels("mm.0"), needs="Wb")
    tensors += linear("mm.model.fc", p.channels("mm.1"), OUTPUT_WIDTH, "W")
    edge, block = p.key("vision.preproc_image_size", 0), VISION.scaled_block("ls1", "ls2")
    scale = _scale_factor(4)
    whole = must(((SIDE + 3) // 4).equals(SIDE // scale), "the patches must merge 4 x 4")
    demands = (*p.positive(scale), _FIXED_SIZE, whole, *_ROPE, _NO_CLASS)
    return _vit(tensors, edge, *demands, block=block)


def _internvl(_: Container[str]) -> Spec:
    scale, layer = _scale_factor(None), "mm.model.mlp.{}".format
    tensors = _STEM + _WITH_CLASS + norm(layer(0), _merged(scale), "WB")
    tensors += mlp(layer(1), layer(3), _merged(scale), "WB")
    least, most = p.key("vision.preproc_min_tiles", 1), p.key("vision.preproc_max_tiles", 12)
    return _vit(
        tensors,
        *p.positive(scale, least, most),
        must(scale.divides(SIDE), "the scale factor must divide the patches of a row"),
        must(least <= most, "the least must not be above the most"),
        block=VISION.scaled_block("ls1", "ls2"),
    )


def _nemotron(_: Container[str]) -> Spec:
    scale, layer = _scale_factor(None), "mm.model.mlp.{}".format
    tensors = _STEM + p.tensor(CLASS, Use.VALUES, WIDTH, ANY_SIZE)
    tensors += p.values(POSITIONS, WIDTH, PATCHES) + norm(layer(0), _merged(scale), "W")
    tensors += mlp(layer(1), layer(3), _merged(scale), "W")
    return _vit(tensors, _FIXED_SIZE, *p.positive(scale))


def _llama4(_: Container[str]) -> Spec:
    scale, layer = _scale_factor(None), "mm.model.mlp.{}".format
    tensors = linear("v.patch_embd", 3 * PATCH_SIZE * PATCH_SIZE, WIDTH, "W") + _WITH_CLASS
    tensors += VISION.outer_norms + mlp(layer(1), layer(2), _merged(scale), "W", ANY_SIZE)
    tensors += linear("mm.model.fc", rows(layer(2)), OUTPUT_WIDTH, "W")
    whole = must(scale.divides(SIDE), "the scale factor must divide the patches of a row")
    return _vit(tensors, *p.positive(scale), whole, *_ROPE)


def _cogvlm(_: Container[str]) -> Spec:
    width, out = rows("mm.model.fc"), rows("mm.down")
    tensors = _PATCHES + _WITH_CLASS + linear("mm.model.fc", WIDTH, needs="W")
    tensors += norm("mm.post_fc_norm", width, "WB") + p.glu("mm.up", "mm.gate", "mm.down", width)
    tensors += p.token("v.boi", out) + p.token("v.eoi", out)
    return _vit(tensors, _FIXED_SIZE, block=VISION.block(VISION.fused_qkv("WB")))


def _deepseekocr(_: Container[str]) -> Spec:
    """SAM, whose output takes the place of CLIP's patches. The image is 64 patches of 16 wide."""
    width, heads = p.key("vision.sam.embedding_length"), p.key("vision.sam.head_count")
    blocks, out = p.key("vision.sam.block_count"), rows("mm.model.fc")
    tensors = p.conv("v.sam.patch_embd", p.unchecked(16), 3, width, "WB")
    tensors += p.values("v.sam.pos_embd.weight", width, p.unchecked(64), 64)
    for number in range(12):  # b9222 loads that many, whatever the key says
        layer = f"v.sam.blk.{number}.{{}}".format
        block = norm(layer("pre_ln"), width, "WB") + norm(layer("post_ln"), width, "WB")
        block += linear(layer("attn.qkv"), width, 3 * width, "WB")
        block += linear(layer("attn.out"), width, width, "WB")
        block += mlp(layer("mlp.lin1"), layer("mlp.lin2"), width, "WB", width)
        for axis in "hw":
            block += p.tensor(layer(f"attn.pos_{axis}.weight"), Use.TABLE, width // heads, ANY_SIZE)
        tensors += p.when(blocks > number, block)
        tensors += p.when(blocks <= number, p.expected(p.only_used(NEVER, block)))
    neck = "v.sam.neck.{}".format
    tensors += p.conv(neck(0), p.unchecked(1), width) + norm(neck(1), p.channels(neck(0)), "WB")
    tensors += p.conv(neck(2), _STRIDED_KERNEL, p.channels(neck(0))) + norm(
        neck(3), p.channels(neck(2)), "WB"
    )
    tensors += p.conv("v.sam.net_2", _STRIDED_KERNEL, p.channels(neck(2)))
    tensors += p.conv("v.sam.net_3", _STRIDED_KERNEL, p.channels("v.sam.net_2"), WIDTH)
    tensors += p.token(CLASS, WIDTH) + VISION.outer_norms
    tensors += p.tensor(POSITIONS, Use.TABLE, p.broadcast(WIDTH), p.unchecked(16 * 16 + 1))
    tensors += linear("mm.model.fc", 2 * WIDTH, OUTPUT_WIDTH, "WB")
    tensors += p.values("v.image_newline", out) + p.token("v.view_seperator", out)
    return VISION.spec(
        tensors,
        VISION.block(),
        VISION.whole_heads,
        *p.positive(width, heads, WINDOW_SIZE),
        must(heads.divides(width), "the heads must divide the width"),
        must((blocks >= 3) & (blocks <= 12), "it must be from 3 to 12"),
    )


RECORDS: dict[str, p.Record] = {
    "adapter": _glm_edge,
    "cogvlm": _cogvlm,
    "deepseekocr": _deepseekocr,
    "dots_ocr": _dots_ocr,
    "gemma3": _gemma3,
    "gemma4v": _gemma4,
    "glm4v": _glm4v,
    "hunyuanocr": partial(_hunyuan, ocr=True),
    "hunyuanvl": _hunyuan,
    "idefics3": _idefics3,
    "internvl": _internvl,
    "janus_pro": _janus_pro,
    "kimik25": _kimik25,
    "kimivl": _kimivl,
    "ldp": _ldp,
    "ldpv2": _ldpv2,
    "lfm2": _lfm2,
    "lightonocr": partial(_pixtral, breaks=False),
    "llama4": _llama4,
    "mimovl": _mimovl,
    "minicpmv4_6": _minicpmv4_6,
    "mlp": _mlp,
    "nemotron_v2_vl": _nemotron,
    "paddleocr": _paddleocr,
    "phi4": _phi4,
    "pixtral": _pixtral,
    "qwen2.5o": partial(_qwen2vl, windows=True),
    "qwen2.5vl_merger": partial(_qwen2vl, windows=True),
    "qwen2vl_merger": _qwen2vl,
    "qwen3vl_merger": _qwen3vl,
    "resampler": _resampler,
    "step3vl": _step3vl,
    "youtuvl": _youtuvl,
}
