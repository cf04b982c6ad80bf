"""How a vision tower becomes a projector file."""

from gguf import GGUFValueType

from ggufscope.architectures.conversion import (
    AddOne,
    Conversion,
    Drop,
    Expect,
    Fixed,
    Gather,
    PermuteForRope,
    Rename,
    Renumber,
    Rewrite,
    TokenRow,
    change,
)
from ggufscope.architectures.converting import options as o
from ggufscope.architectures.converting.common import halves, if_stored, unused
from ggufscope.architectures.converting.options import computed, first, number, whole
from ggufscope.architectures.formula import LAYER, Has
from ggufscope.architectures.keys import Form, Key, flag

_PROJECTOR_TYPE = Key("projector_type", GGUFValueType.STRING)
_TESTED_TYPES = (
    "gemma3",
    "idefics3",
    "pixtral",
    "qwen2vl_merger",
    "qwen2.5vl_merger",
    "qwen3vl_merger",
)
_TOWER = r"visual\.|vision|projector|connector\.|^mlp1\.|^vpm\.|resampler\.|merger\.|audio"
_HEADS = number("vision_config.num_attention_heads", "vision_config.num_heads")
_ACTIVATION = o.word("vision_config.hidden_act")
_DEEPSTACK_INDEXES = whole("vision_config.deepstack_visual_indexes")
_IS_QWEN = computed(str.startswith, _PROJECTOR_TYPE, "qwen")
_GEMMA3_SIDE = (
    number("vision_config.image_size")
    // number("vision_config.patch_size")
    // Key("vision.projector.scale_factor", default=4)
)
_QKV = tuple((f".{x}.", (Gather(x.upper(), (1, 1, 1), take=(n,)),)) for n, x in enumerate("qkv"))


def _per_channel(name: str) -> Expect:
    key = Key(f"vision.{name}", GGUFValueType.FLOAT32, form=Form.LIST)
    return Expect(key, number(f"preprocessor.{name}"))


def _size(name: str, *spellings: str) -> Expect:
    return if_stored(Key(f"vision.{name}"), number(*(f"vision_config.{s}" for s in spellings)))


_TENSORS = (
    TokenRow(
        r"embed_tokens\.weight$",
        "[IMG_BREAK]",
        "v.token_embd.img_break",
        _PROJECTOR_TYPE.equals("pixtral"),
    ),
    Drop(rf"^(?!.*({_TOWER}))", "for the language model"),
    Drop(r"vision_model\.head\.", "a pooling head, which the language model does not use"),
    Drop(r"\.(position_ids|inv_freq)$", "a buffer, not a weight"),
    Rename(r"^(model\.)?language_model\.(?=visual\.|vision_tower\.)", ""),
    Rename(r"^(model\.|thinker\.)(?=visual\.|vision_tower\.|multi_modal_projector\.)", ""),
    Rename(r"^vision_tower\.(?=embeddings|encoder|post_layernorm)", r"\g<0>vision_model."),
    Rename(r"projection_weight$", "projection.weight"),
    Rename(r"^visual\.merger\.linear_fc1", "mm.0"),
    Rename(r"^visual\.merger\.linear_fc2", "mm.2"),
    Rename(r"^visual\.merger\.norm", "v.post_ln"),
    Rename(r"^visual\.deepstack_merger_list\.(\d+)\.(?:linear_)?", r"v.deepstack.\1."),
    Renumber(r"(?<=^v\.deepstack\.)\d+", number("vision_config.deepstack_visual_indexes")),
    change(r"soft_emb_norm\.weight$", AddOne()),
    change(r"[qk]_proj\.", PermuteForRope(_HEADS), when=_PROJECTOR_TYPE.equals("pixtral")),
    Rewrite(r"\.qkv\.", _QKV, when=~Has("v.blk.0.attn_qkv.weight")),
    # A convolution over two frames becomes one for each.
    halves(
        r"^visual\.patch_embed\.proj\.weight$",
        "v.patch_embd.weight",
        "v.patch_embd.weight.1",
        axis=2,
    ),
)
_SETTINGS = (
    _size("block_count", "num_hidden_layers", "depth"),
    _size("embedding_length", "embed_dim", "hidden_size"),
    _size("feed_forward_length", "intermediate_size"),
    _size("image_size", "image_size"),
    _size("patch_size", "patch_size"),
    if_stored(
        Key("vision.spatial_merge_size"),
        number("vision_config.spatial_merge_size", "spatial_merge_size"),
    ),
    if_stored(Key("vision.attention.head_count"), _HEADS),
    if_stored(Key("vision.projection_dim"), o.HIDDEN_SIZE),
    if_stored(Key("vision.projector.scale_factor"), number("scale_factor")),
    if_stored(Key("vision.n_wa_pattern"), number("vision_config.fullatt_block_indexes.0") + 1),
    if_stored(
        Key("vision.attention.layer_norm_epsilon", GGUFValueType.FLOAT32),
        number("vision_config.layer_norm_eps"),
    ),
    if_stored(
        Key("vision.is_deepstack_layers", GGUFValueType.BOOL, form=Form.LIST),
        computed(lambda deep, layer: layer in deep, _DEEPSTACK_INDEXES, LAYER),
    ),
    Expect(
        flag("has_vision_encoder"), o.only_if(o.given(whole("vision_config")), True), if_stored=True
    ),
    Expect(flag("use_silu"), _ACTIVATION.equals("silu")),
    Expect(flag("use_gelu"), computed(str.startswith, _ACTIVATION, "gelu")),
    _per_channel("image_mean"),
    _per_channel("image_std"),
    Fixed(number("vision_config.rope_parameters.rope_theta", "vision_config.rope_theta"), 10_000),
    Fixed(number("vision_config.window_size"), 112),
    Fixed(o.only_if(_IS_QWEN, number("vision_config.spatial_merge_size")), 2),
    Fixed(o.only_if(_PROJECTOR_TYPE.equals("pixtral"), o.word("projector_hidden_act")), "gelu"),
    Fixed(whole("vision_feature_layer"), -1),
    Fixed(
        o.only_if(_PROJECTOR_TYPE.equals("gemma3"), number("mm_tokens_per_image")),
        _GEMMA3_SIDE * _GEMMA3_SIDE,
    ),
    # These decide shapes, or how an image is cut up before the tower sees it.
    unused(r"vision_config\.((in|num)_chan(nel)?s|(out_)?hidden_size|head_dim|mlp_ratio)"),
    unused(
        r"vision_config\.((spatial|temporal)_patch_size|num_position_embeddings|(max_image_)?size)"
    ),
    unused(r"vision_config\.(rope_parameters|tokens_per_second|vision_use_head|use_base_siglip)"),
    unused(r"vision_config\.(vocab_size|tie_word_embeddings|add_cross_attention|is_decoder)"),
)
PROJECTOR = Conversion(
    (_TENSORS, _SETTINGS),
    known=first(o.one_of(_PROJECTOR_TYPE, *_TESTED_TYPES), False),
    names_as="clip",
)
