"""A tiny projector of each type, laid out by its record. libmtmd must run every one."""

from dataclasses import dataclass, field, replace
from functools import cache

from ggufscope.architectures.formula import LAYER, Dim, Has, formula
from ggufscope.architectures.keys import Key, Length
from ggufscope.architectures.mtmd import RECORDS, encoder_spec
from ggufscope.architectures.mtmd.parts import KERNEL, OUTPUT_WIDTH
from tests.loader.files import ModelFile

TEXT_WIDTH = 128
_FREE_SIZES = (96, 64, 160)
_COMMON = {"embedding_length": 32, "feed_forward_length": 96, "block_count": 2}
_COMMON |= {"projection_dim": TEXT_WIDTH, "attention.head_count": 2}
_COMMON |= {"attention.layer_norm_epsilon": 1e-6}
_BY_SENSE = {
    "vision": {"image_size": 32, "patch_size": 4, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "audio": {"num_mel_bins": 32},
}


@dataclass(frozen=True)
class Sample:
    kind: str
    sense: str = "vision"
    keys: dict = field(default_factory=dict)  # without `clip.SENSE.`, or in full
    extras: tuple = ()  # the tensors that the record asks about, as it names them
    dims: dict = field(default_factory=dict)  # for tensors whose free sizes need a choice
    omits: tuple = ()  # the endings of optional tensors to leave out
    base: str = "llama"
    slow: bool = False  # an input has a fixed, large size, so it gets fewer mutants


SCALE, MERGE = {"projector.scale_factor": 2}, {"spatial_merge_size": 2}
PIXELS = {"image_min_pixels": 256, "image_max_pixels": 1024}
STACK = {"projector.stack_factor": 2}
NORMS = ("v.pre_ln.weight", "v.post_ln.weight")
CLIP, GATE, FUSED = ("v.class_embd", *NORMS), ("ffn_gate.weight",), ("attn_qkv.weight",)
POSITIONS = "v.position_embd.weight"
GRID = {POSITIONS: (32, 64)}
WHISPER = {"slow": True, "extras": ("a.post_ln.weight",), "omits": ("attn_k.bias",)}
MOBILE = ("0.0.conv_exp", "1.0.dw_start.conv", "1.0.pw_exp.conv", "1.0.dw_mid.conv")
MOBILE += ("1.0.pw_proj.conv", "2.0.pw_exp.conv", "2.0.dw_mid.conv", "2.0.pw_proj.conv")
MOBILE += ("2.1.attn.query.proj", "2.1.attn.key.down_conv", "2.1.attn.value.down_conv")
MOBILE += ("3.0.pw_exp.conv", "3.0.dw_mid.conv", "3.0.pw_proj.conv")
CONVNEXT = ("0.blk.0.dw", "1.down.conv", "1.blk.0.dw", "1.blk.1.dw")
SAM = {"sam.embedding_length": 8, "sam.head_count": 1, "sam.block_count": 3, "window_size": 4}
GRANITE = {"chunk_size": 20, "conv_kernel_size": 15, "max_pos_emb": 32}
GRANITE |= {"projector.window_size": 15, "projector.downsample_rate": 5, "projector.head_count": 2}
MIMO = {"attention.head_count": 4, "attention.head_count_kv": 2, "window_size": 8}

S = Sample
_PARTICULAR = {
    "adapter": S("adapter", extras=NORMS),
    "deepseekocr": S("deepseekocr", keys=SAM, slow=True, extras=(*NORMS, *FUSED)),
    "dots_ocr": S("dots_ocr", keys=SCALE | PIXELS, extras=(*NORMS, *GATE, *FUSED)),
    "gemma3nv": S(
        "gemma3nv",
        keys={"image_size": 128, "patch_size": 2, "embedding_length": TEXT_WIDTH},
        dims={"v.msfa.ffn.pw_proj.conv.weight": (1, 1, 8, TEXT_WIDTH)},
        extras=(
            *(f"v.blk.{name}.weight" for name in MOBILE),
            *(f"v.msfa.ffn.{name}.conv.weight" for name in ("pw_exp", "pw_proj")),
        ),
    ),
    "gemma4v": S("gemma4v", keys=SCALE, extras=("v.std_bias", "v.std_scale", *GATE)),
    "glm4v": S("glm4v", keys=MERGE, extras=(POSITIONS, *NORMS, *GATE, *FUSED), dims=GRID),
    "hunyuanocr": S("hunyuanocr", keys=MERGE | PIXELS, dims=GRID),
    "hunyuanvl": S("hunyuanvl", keys=MERGE, dims=GRID, base="qwen2vl"),
    "idefics3": S("idefics3", keys=SCALE | {"preproc_image_size": 32}, extras=NORMS),
    "internvl": S("internvl", keys=SCALE | {"preproc_min_tiles": 1, "preproc_max_tiles": 4}),
    "kimik25": S("kimik25", keys=SCALE | PIXELS, extras=FUSED, dims={POSITIONS: (32, 8, 8)}),
    "kimivl": S("kimivl", keys=SCALE, extras=NORMS, dims=GRID),
    "ldp": S("ldp", keys={"image_size": 48, "patch_size": 2}, extras=CLIP),
    "ldpv2": S("ldpv2", keys={"image_size": 48, "patch_size": 2}, extras=CLIP),
    "lfm2": S("lfm2", keys=SCALE, extras=NORMS, dims=GRID),
    "lightonocr": S("lightonocr", keys=MERGE, extras=(*NORMS, *GATE)),
    "llama4": S("llama4", keys=SCALE | {"image_size": 48}, extras=NORMS),
    "mimovl": S("mimovl", keys=MIMO | MERGE | PIXELS | {"wa_pattern_mode": [-1, 1]}, extras=GATE),
    "minicpmv4_6": S("minicpmv4_6", keys={"projector.scale_factor": 4, "wa_layer_indexes": [0]}),
    "mlp": S("mlp", extras=CLIP),
    "mlp-yi": S("mlp", extras=("mm.3.weight", *CLIP)),
    "mlp-features": S("mlp", keys={"feature_layer": [1, 2], "image_grid_pinpoints": [32, 64]}),
    "nemotron_v2_vl": S("nemotron_v2_vl", keys=SCALE, extras=FUSED, dims={"v.class_embd": (32, 4)}),
    "paddleocr": S("paddleocr", keys=PIXELS, extras=NORMS, dims=GRID),
    "phi4": S("phi4", keys=PIXELS, dims=GRID),
    "pixtral": S("pixtral", keys=MERGE, extras=(*NORMS, *GATE)),
    "pixtral-unmerged": S("pixtral", extras=GATE, omits=(".bias",)),
    "qwen2.5o": S("qwen2.5o", keys={"n_wa_pattern": 2}, extras=GATE),
    "qwen2.5vl_merger": S("qwen2.5vl_merger", keys={"n_wa_pattern": 2}, extras=(*NORMS, *GATE)),
    "qwen2vl_merger": S("qwen2vl_merger", extras=NORMS),
    "qwen3vl_merger": S(
        "qwen3vl_merger",
        keys=MERGE,
        extras=("v.deepstack.1.fc1.weight",),
        dims=GRID,
        base="qwen3vl",
    ),
    "resampler": S(
        "resampler",
        keys={"clip.minicpmv_query_num": 8},
        extras=NORMS,
        dims={"resampler.proj.weight": (TEXT_WIDTH, TEXT_WIDTH)},
    ),
    "step3vl": S(
        "step3vl", keys={"image_size": 112, "patch_size": 14}, extras=(*NORMS, *FUSED), dims=GRID
    ),
    "yasa2": S(
        "yasa2",
        keys={"block_count": 0, "image_size": 64},
        extras=tuple(f"v.stage.{name}.weight" for name in CONVNEXT),
    ),
    "youtuvl": S(
        "youtuvl", keys=MERGE | {"window_size": 16, "wa_layer_indexes": [1]}, extras=NORMS
    ),
    "gemma4a": S("gemma4a", "audio", extras=("a.pre_encode.out.weight",)),
    "granite_speech": S("granite_speech", "audio", GRANITE),
    "lfm2a": S("lfm2a", "audio"),
    "qwen3a": S("qwen3a", "audio", extras=("a.post_ln.weight",)),
    "qwen2.5o-audio": S("qwen2.5o", "audio", **WHISPER),
    **{kind: S(kind, "audio", **WHISPER) for kind in ("musicflamingo", "qwen2a")},
    **{
        kind: S(kind, "audio", STACK, **WHISPER)
        for kind in ("glma", "meralion", "ultravox", "voxtral")
    },
}
SAMPLES = dict(sorted(({kind: S(kind) for kind in RECORDS["vision"]} | _PARTICULAR).items()))


@dataclass(frozen=True)
class _Scope:
    """Evaluates a record's formulas over the tensors laid out so far."""

    sample: Sample
    model: ModelFile
    prefix: str = ""
    layer: int = 0

    def at(self, layer):
        return replace(self, layer=layer)

    def __call__(self, variable):
        if isinstance(variable, Has | Dim):
            name = variable.name if variable.whole else self.prefix + variable.name
            dims = self.model.tensors.get(name)
            if isinstance(variable, Dim):
                return (*dims, 1, 1, 1)[variable.axis] if dims else 0
            return bool(dims or {name, variable.name} & set(self.sample.extras))
        stored = self.model.keys.get(variable.name)
        if isinstance(variable, Length):
            return len(stored or ())
        if not isinstance(variable, Key):
            return {LAYER: self.layer, OUTPUT_WIDTH: TEXT_WIDTH}.get(variable)
        if stored is None:
            return formula(variable.default).evaluate(self)
        return stored[self.layer] if isinstance(stored, list) else stored


def _dims(entry, scope):
    """Free sizes vary from tensor to tensor, so that two are seldom equal by chance."""
    free = _FREE_SIZES[len(scope.model.tensors) % len(_FREE_SIZES)]
    sizes = [size.evaluate(scope) for size in entry.dims]
    if entry.use is KERNEL and len(sizes) == 4:
        return tuple(size or (3 if axis < 2 else 8) for axis, size in enumerate(sizes))
    return tuple(size or free for size in sizes)


@cache
def laid_out(name):
    sample = SAMPLES[name]
    own = _COMMON | _BY_SENSE[sample.sense] | sample.keys
    keys = {"general.architecture": "clip", f"clip.has_{sample.sense}_encoder": True}
    keys |= {"clip.projector_type": sample.kind, "clip.use_gelu": True}
    keys |= {k if "clip." in k else f"clip.{sample.sense}.{k}": v for k, v in own.items()}
    model, spec = ModelFile(keys), encoder_spec(sample.kind, sample.sense, sample.extras)
    places = [(_Scope(sample, model), spec.tensors)]
    for stack in spec.stacks:
        for layer in range(own["block_count"]):
            places.append((_Scope(sample, model, f"{stack.prefix}.{layer}.", layer), stack.tensors))
    for scope, entries in places:
        for entry in entries:
            full = scope.prefix + entry.name
            wanted = entry.required or not full.endswith(sample.omits)
            if wanted and full not in model.tensors and _asked_for(entry, scope):
                model.tensors[full] = sample.dims.get(full) or _dims(entry, scope)
                if entry.use is KERNEL:
                    model.types[full] = "F16"
    return model


def _asked_for(entry, scope):
    """Of the two ways to name a feed-forward network, a sample has the usual one."""
    if entry.name.startswith("ffn_up") and not scope(Has("ffn_up.weight")):
        return True
    return entry.when.evaluate(scope)
