"""Tensors by name: their groups, their roles in plain language, and like blocks folded into one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from ggufscope.errors import UsageError
from ggufscope.formats.header import Tensor
from ggufscope.model.names import TensorName, parse_name
from ggufscope.text import ranges

# In a pattern, `(…)` captures the family's name and `#` stands for the layer number. A pattern
# must match whole parts of the name, from its start. A title of None is made from the family's
# name: `double_blocks` becomes `Double Block`.
PATTERNS: tuple[tuple[str, str | None], ...] = (
    (r"(blk)\.#", "Block"),
    (r"(enc\.blk)\.#", "Encoder Block"),
    (r"(dec\.blk)\.#", "Decoder Block"),
    (r"(enc)", "Encoder"),
    (r"(dec)", "Decoder"),
    # Projectors
    (r"(v\.blk)\.#", "Vision Block"),
    (r"(v\.sam\.blk)\.#", "Vision SAM Block"),
    (r"(v\.deepstack)\.#", "Vision DeepStack"),
    (r"(a\.blk)\.#", "Audio Block"),
    (r"(v)", "Vision"),
    (r"(a)(?=\.)", "Audio"),
    (r"(mm)", "Projector"),
    (r"(resampler)", "Resampler"),
    (r"(adapter)", "Adapter"),
    # Audio decoders and control vectors
    (r"(posnet)\.#", "PosNet Block"),
    (r"(convnext)\.#", "ConvNeXt Block"),
    (r"(direction)\.#", "Direction"),
    # Hugging Face names
    (r"((?:model\.)?layers|(?:transformer\.)?h)\.#", "Layer"),
    # Any other stack: diffusion models, Hugging Face encoders, and whatever comes next
    (r"(.+?)\.#", None),
)
BASE = "base"
_NUMBER = re.compile(r"\.[0-9]")

# Runs of name parts, longest first where one starts another. Other parts stand as they are.
_WORDS = {
    "token_embd": "token embedding",
    "position_embd": "position embedding",
    "token_types": "token type embedding",
    "rope_freqs": "RoPE frequency factors",
    "rope_factors_long": "RoPE factors for long contexts",
    "rope_factors_short": "RoPE factors for short contexts",
    "ffn_gate_inp_shexp": "shared expert router",
    "ffn_gate_inp": "expert router",
    "exp_probs_b": "expert routing",
    "rel_b": "relative position bias",
    "kv_a_mqa": "key-value compression",
    "cross_attn": "cross-attention",
    "post_ffw": "post feed-forward",
    "attn": "attention",
    "ffn": "feed-forward",
    "ssm_a": "state-space decay",
    "ssm_d": "state-space skip connection",
    "ssm_x": "state-space selection",
    "ssm": "state-space",
    "qkv": "query-key-value",
    "kv": "key-value",
    "q": "query",
    "k": "key",
    "v": "value",
    "o": "output",
    "out": "output",
    "in": "input",
    "dt": "time step",
    "conv1d": "convolution",
    "norm": "normalization",
    "ln": "normalization",
    "ln1": "first normalization",
    "ln2": "second normalization",
    "embd": "embedding",
    "proj": "projection",
    "exps": "of each expert",
    "shexp": "of the shared expert",
    "cls": "classifier",
    "nextn": "next-token prediction",
}
_PREFIXES = {"enc": "encoder", "dec": "decoder", "v": "vision", "a": "audio", "mm": "projector"}
_SUFFIXES = {
    "weight.lora_a": "LoRA A",
    "weight.lora_b": "LoRA B",
    "weight.in_sum2": "summed squares of inputs",
    "weight.counts": "input counts",
    "input_scale": "input scale",
}
_WORD = rf"(?<![^._])(?:{'|'.join(_WORDS)})(?![^._])"


@dataclass(frozen=True, slots=True)
class Group:
    """Tensors that belong together, such as one block's."""

    name: str
    """Unique within the model: `dec.blk.0`, `base`."""
    title: str
    """`Decoder Block 0`"""
    family: str
    """The title less the layer number: `Decoder Block`."""
    layer: int | None
    tensors: tuple[Tensor, ...] = field(repr=False)

    @property
    def elements(self) -> int:
        return sum(tensor.elements for tensor in self.tensors)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


class _Family(NamedTuple):
    name: str
    title: str
    kind: str


def compile_pattern(pattern: str, what: str) -> re.Pattern[str]:
    """A user's regular expression. `what` names it in the error."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(
            f"{what}: {pattern} is not a regular expression: {error}",
            remedy="Put a backslash before any special character that is meant literally.",
        ) from None


def group_tensors(
    tensors: Iterable[Tensor], patterns: Iterable[tuple[str, str]] | Mapping[str, str] = ()
) -> tuple[Group, ...]:
    """Families in order of first appearance, and their layers in numeric order.

    `patterns` pairs titles with regular expressions, which are tried before the table.
    """
    pairs = patterns.items() if isinstance(patterns, Mapping) else patterns
    own = [(title, compile_pattern(pattern, f"group {title}")) for title, pattern in pairs]
    families: dict[_Family, dict[int | None, list[Tensor]]] = {}
    for tensor in tensors:
        family, layer = _place(tensor.name, own)
        families.setdefault(family, {}).setdefault(layer, []).append(tensor)

    groups: dict[str, Group] = {}
    for family, layers in families.items():
        for layer in sorted(layers, key=lambda number: number or 0):
            name, title = family.name, family.title
            if layer is not None:
                name, title = f"{name}.{layer}", f"{title} {layer}"
            while name in groups:  # a user's title may be one of the table's names
                name += "_"
            groups[name] = Group(name, title, family.title, layer, tuple(layers[layer]))
    return tuple(groups.values())


def _place(name: str, own: list[tuple[str, re.Pattern[str]]]) -> tuple[_Family, int | None]:
    for own_title, pattern in own:
        if pattern.search(name):
            return _Family(own_title, own_title, "own"), None
    numbered = _NUMBER.search(name)
    for entry, title in PATTERNS:
        stacked = "#" in entry
        if stacked and not numbered:
            continue  # it cannot match, so it need not be compiled
        if match := _compiled(entry).match(name):
            family = _Family(match[1], title or _title(match[1]), "stack" if stacked else "rest")
            return family, int(match[2]) if stacked else None
    return _Family(BASE, "Base", "rest"), None


@cache
def _compiled(entry: str) -> re.Pattern[str]:
    """On first use: most models need few of the patterns, and compiling all slows `dump`."""
    return re.compile(entry.replace("#", "([0-9]{1,9})") + r"(?:\.|\Z)", re.DOTALL)


def _title(stack: str) -> str:
    words = (
        re.sub(r"[._]+", " ", stack.removeprefix("model.diffusion_model.")).title().strip() or stack
    )
    return re.sub(r"\b(Block|Layer)s$", r"\1", words)


def is_remainder(group: Group) -> bool:
    """Whether it is what a stack holds outside its blocks, though titled like the whole stack."""
    return group.name in ("enc", "dec", "v", "a") and group.title != group.name


def group_label(group: Group) -> str:
    """The title, for a row that must not read as a total."""
    return f"{group.title}, outside blocks" if is_remainder(group) else group.title


def stack_title(stack: str) -> str:
    """`Encoder Blocks` for `enc.blk`."""
    family, layer = _place(f"{stack}.0", [])
    return f"{family.title}s" if layer is not None else stack


class Fold(NamedTuple):
    """Groups of one family whose tensors have the same roles and sizes."""

    groups: tuple[Group, ...]

    @property
    def layers(self) -> list[int]:
        return [group.layer for group in self.groups if group.layer is not None]

    @property
    def title(self) -> str:
        first = self.groups[0]
        if len(self.groups) == 1:
            return group_label(first)
        return f"{first.family}s {ranges(self.layers)}"

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for group in self.groups for tensor in group.tensors]

    def varying_types(self) -> dict[str, dict[str, list[int]]]:
        """For each tensor whose type is not the same in every layer: the layers, by type."""
        parts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for group in self.groups:
            for tensor in group.tensors:
                if group.layer is not None:
                    parts[parse_name(tensor.name).part][tensor.type].append(group.layer)
        return {part: by_type for part, by_type in parts.items() if len(by_type) > 1}


def fold(groups: Iterable[Group]) -> list[Fold]:
    """Alike blocks need not be adjacent, so a model that alternates two kinds gives two folds."""
    alike: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        layout = frozenset((parse_name(t.name).pattern, t.dims) for t in group.tensors)
        alike[group.name if group.layer is None else (group.family, layout)].append(group)
    return [Fold(tuple(same)) for same in alike.values()]


def describe(name: str) -> str:
    """`blk.0.attn_q.weight` gives `Attention query (weight)`."""
    return _describe(parse_name(name)._replace(layer=None))


@lru_cache(maxsize=1024)  # every layer has the same roles
def _describe(parts: TensorName) -> str:
    prefix, dot, rest = parts.role.partition(".")
    lead, role = (_PREFIXES[prefix], rest) if dot and prefix in _PREFIXES else ("", parts.role)
    role = re.sub(
        _WORD, lambda word: _WORDS[word[0]], role or _PREFIXES.get(parts.stack, parts.stack)
    )
    words = f"{lead} {role.replace('.', ' ').replace('_', ' ')}".strip()
    suffix = f" ({_SUFFIXES.get(parts.suffix, parts.suffix)})" if parts.suffix else ""
    return f"{words[:1].upper()}{words[1:]}{suffix}".strip()
