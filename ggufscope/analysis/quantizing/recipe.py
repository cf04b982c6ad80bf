"""The llama-quantize command that gives a model's tensors the types that they have."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gguf import Keys

from ggufscope.analysis.quantizing.imatrix import LONGEST_PATH, ImatrixRecord, imatrix_record
from ggufscope.analysis.quantizing.overrides import overridden, patterns, role_count
from ggufscope.analysis.quantizing.stock import (
    QuantMatrix,
    departures,
    matrices_of,
    mixture_for,
    stored_label,
)
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.mixtures import ENDS, MatrixClass, Mixture
from ggufscope.errors import UsageError
from ggufscope.formats.file_types import BASE_TYPES, BLOCK_SIZES, FLOAT_TYPES, is_quantizable
from ggufscope.formats.header import Tensor, row_length
from ggufscope.model.kind import Kind
from ggufscope.model.model import Model
from ggufscope.model.names import folded
from ggufscope.model.problems import Problem
from ggufscope.text import encode, listing

# Real models have up to some 2,000 matrices in a few dozen roles.
MAX_MATRICES = 16_384
MAX_ROLES = 1_024

_FLAGS = {
    MatrixClass.EMBEDDING: "--token-embedding-type",
    MatrixClass.OUTPUT: "--output-tensor-type",
}
_WRITABLE = {*BASE_TYPES.values(), "NVFP4"}
_NEED_IMATRIX = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS")

Option = tuple[str, ...]
"""A flag, with its value if it takes one."""


@dataclass(frozen=True, slots=True)
class QuantRecipe:
    source: str
    ok: bool
    """Whether llama-quantize can give every tensor its type."""
    build: str
    """The build of llama.cpp whose mixtures it assumes."""
    base_type: str
    options: tuple[Option, ...]
    """For the command, with the importance matrix."""
    arguments: tuple[str, ...]
    """They name no other file, and choose the same types with or without an importance matrix."""
    imatrix: ImatrixRecord | None
    imatrix_required: bool
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]

    def command(self, separator: str = " ") -> str:
        """For a POSIX shell. `separator` goes between the options."""
        files = ("input.gguf", "output.gguf", self.base_type)
        words = map(shlex.join, (("llama-quantize",), *self.options, files))
        return (separator if len(self.options) > 1 else " ").join(words)


def find_recipe(model: Model) -> QuantRecipe:
    everything = matrices_of(model)
    _refuse_unfit(model, everything)
    beyond = [tensor for tensor in model.tensors if not _can_be_written(tensor)]
    matrices = [matrix for matrix in everything if _can_be_written(matrix.tensor)]
    label = stored_label(model)
    mixture = _choose_mixture(model, label, matrices)
    imatrix = imatrix_record(model)
    required = any(_needs_imatrix(matrix, mixture.label) for matrix in matrices)
    mixture = mixture._replace(imatrix=bool(imatrix) or required)

    relabel: list[Option] = []
    if label and label != mixture.label:
        file_type = model.integer(Keys.General.FILE_TYPE)
        relabel = [("--override-kv", f"{Keys.General.FILE_TYPE}=int:{file_type}")]
    options = portable = [*_options([mixture], matrices), *relabel]
    if mixture.imatrix:
        portable = [*_options([mixture, mixture._replace(imatrix=False)], matrices), *relabel]
        options = [("--imatrix", (imatrix and imatrix.file) or "imatrix.gguf"), *options]
    return QuantRecipe(
        source=model.source.name,
        ok=not beyond,
        build=OLDER_BUILD,
        base_type=mixture.label,
        options=tuple(options),
        arguments=tuple(word for option in portable for word in option),
        imatrix=imatrix,
        imatrix_required=required,
        notes=tuple(_notes(model, mixture, label, beyond)),
        problems=model.problems,
    )


def _refuse_unfit(model: Model, matrices: list[QuantMatrix]) -> None:
    remedy = "Name a model with weights."
    if model.kind.reported is not Kind.MODEL:
        cause = f"its kind is {model.kind}, and only a model has a recipe"
    elif model.partial:
        why = next(p for p in model.problems if p.code in ("missing-shard", "shard-mismatch"))
        cause, remedy = f"some types are unknown: {why.message}", why.remedy
    elif not matrices:
        cause = "it has no matrix that llama-quantize would quantize"
    elif len(matrices) > MAX_MATRICES or role_count([m.tensor for m in matrices]) > MAX_ROLES:
        cause = f"it has more than {MAX_MATRICES:,} matrices, or {MAX_ROLES:,} roles of matrix"
        remedy = "`ggufscope dump --format csv` lists their types."
    else:
        return
    raise UsageError(cause, source=model.source.name, remedy=remedy)


def _can_be_written(tensor: Tensor) -> bool:
    if not is_quantizable(tensor):
        return BLOCK_SIZES.get(tensor.type) == 1  # copied from an input that is not quantized
    return tensor.type in _WRITABLE and row_length(tensor) % BLOCK_SIZES[tensor.type] == 0


def _needs_imatrix(matrix: QuantMatrix, label: str) -> bool:
    stored = matrix.tensor.type
    needy = stored in _NEED_IMATRIX or (stored, label) == ("Q2_K", "Q2_K_S")
    return needy and matrix.kind not in ENDS


def _choose_mixture(model: Model, label: str | None, matrices: list[QuantMatrix]) -> Mixture:
    """The file's own label if it will do, and otherwise the mixture nearest to its types."""
    mixture = mixture_for(model, label or "")

    def will_do(name: str) -> bool:
        """Under a float type, llama-quantize ignores --tensor-type."""
        return name not in FLOAT_TYPES or _is_pure(name, matrices)

    if mixture.label in BASE_TYPES and will_do(mixture.label):
        return mixture
    candidates = (mixture._replace(label=name) for name in BASE_TYPES if will_do(name))
    return min(candidates, key=lambda other: sum(1 for _ in departures(other, matrices)))


def _is_pure(base: str, matrices: Sequence[QuantMatrix]) -> bool:
    """Whether one type, and the flags for the two ends, cover every matrix."""
    plain = all(tensor.type == base for tensor, kind in matrices if kind not in ENDS)
    return plain and all(len(_types_in(kind, matrices)) <= 1 for kind in ENDS)


def _types_in(kind: MatrixClass, matrices: Sequence[QuantMatrix]) -> set[str]:
    return {matrix.tensor.type for matrix in matrices if matrix.kind is kind}


def _options(mixtures: Sequence[Mixture], matrices: list[QuantMatrix]) -> list[Option]:
    chosen = {tensor.name for tensor in overridden(mixtures, matrices)}
    ends = {
        kind: types.pop().lower() for kind in _FLAGS if len(types := _types_in(kind, matrices)) == 1
    }
    flagged = {kind for tensor, kind in matrices if kind in ends and tensor.name in chosen}
    rest = [tensor for tensor, kind in matrices if kind not in flagged]
    found = patterns(
        [t for t in rest if t.name in chosen], [t for t in rest if t.name not in chosen]
    )
    typed: list[Option] = [("--tensor-type", pattern) for pattern in found]
    mixed: list[Option] = [*((_FLAGS[k], ends[k]) for k in ends if k in flagged), *typed]
    base = BASE_TYPES[mixtures[0].label]
    if not mixed or base in FLOAT_TYPES or not _is_pure(base, matrices):
        return mixed
    pure = [("--pure",), *((_FLAGS[k], name) for k, name in ends.items() if name != base.lower())]
    return pure if typed or len(pure) < len(mixed) else mixed


def _notes(
    model: Model, mixture: Mixture, label: str | None, beyond: list[Tensor]
) -> Iterator[str]:
    if beyond:
        types = listing(sorted({tensor.type for tensor in beyond}))
        names = folded((tensor.name for tensor in beyond), 5)
        yield f"llama-quantize cannot give these tensors their type ({types}): {names}."
    if label != mixture.label:
        stated = f"is labelled {label}" if label else "has no file-type label"
        yield f"The file {stated}. {mixture.label} is the mixture nearest to its types."
    if mixture.imatrix and not imatrix_record(model):
        yield "Its types need an importance matrix, but the file does not say which was used."
    if (made := imatrix_record(model)) and len(encode(made.file or "")) == LONGEST_PATH:
        yield f"The importance matrix's path was cut to {LONGEST_PATH} bytes: complete it."
    if model.shard_count > 1:
        yield "The command writes one file. llama-gguf-split makes shards of it."
