"""The rule on what only a recent llama.cpp accepts."""

from collections.abc import Iterator

from gguf import Keys

from ggufscope.architectures import spec_for
from ggufscope.architectures.builds import OLDER_BUILD
from ggufscope.architectures.formula import CURRENT
from ggufscope.architectures.projectors import NEW_PROJECTOR_TYPES
from ggufscope.architectures.spec import Spec
from ggufscope.architectures.tokenizers import NEW_PRE_TOKENIZERS
from ggufscope.checks.review.culprit import broken
from ggufscope.checks.review.key_types import projector_types
from ggufscope.checks.review.review import Review, not_reviewed, reviewed
from ggufscope.checks.review.slots import Placement, lay_out
from ggufscope.checks.review.wording import full_names, keys_in
from ggufscope.checks.rule import Hit, Outcome, rule
from ggufscope.checks.subject import Subject
from ggufscope.formats.ggml_types import NEW_TYPES
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.model import Model
from ggufscope.model.names import folded
from ggufscope.model.tokenizer import tokenizer_kind


@rule("needs-newer-build", "note", hint="Say on the model card that it needs a recent llama.cpp.")
def needs_newer_build(subject: Subject) -> Iterator[Outcome]:
    """A current llama.cpp accepts something that build b9222 refuses: the architecture, a
    tokenizer, a storage type, a projector type, a key or a tensor."""
    spec = spec_for(subject.model.architecture)
    yield from _new_names(subject.model)
    if spec and spec.new:
        yield _newer(f"has no architecture {spec.name}", keys=(Keys.General.ARCHITECTURE,))
    elif (review := reviewed(subject)) is None:
        yield from not_reviewed(subject)
    elif spec and _tells_builds_apart(spec):
        yield from _older_review(review, spec)


def _newer(clause: str, keys: tuple[str, ...] = (), tensors: tuple[str, ...] = ()) -> Hit:
    message = f"the model needs a newer llama.cpp than {OLDER_BUILD}, which {clause}"
    return Hit(message, keys=keys, tensors=tensors)


def _new_names(model: Model) -> Iterator[Hit]:
    for storage in NEW_TYPES:
        if names := tuple(t.name for t in model.tensors if t.type == storage.name):
            yield _newer(f"has no storage type {storage.name}", tensors=names)
    for key, projector in projector_types(model).items():
        if projector in NEW_PROJECTOR_TYPES:
            yield _newer(f"has no projector type {projector}", keys=(key,))
    if model.kind.has_tokenizer and (kind := tokenizer_kind(model)):
        name, pre = Keys.Tokenizer.MODEL, Keys.Tokenizer.PRE
        if kind.new:
            yield _newer(f"has no tokenizer {model.string(name)}", keys=(name,))
        elif kind.merges and model.string(pre) in NEW_PRE_TOKENIZERS:
            yield _newer(f"has no pre-tokenizer {model.string(pre)}", keys=(pre,))


def _tells_builds_apart(spec: Spec) -> bool:
    keys = spec.keys_by_name.values()
    formulas = (*spec.formulas(), *(f for key in keys for f in (key.read_when, key.required_when)))
    return any(key.older is not None for key in keys) or any(
        variable is CURRENT for formula in formulas for variable in formula.variables()
    )


def _older_review(review: Review, spec: Spec) -> Iterator[Hit]:
    """The first thing that is right for the current build, and wrong for the older one."""
    hparams = review.hparams
    older = hparams.assuming({CURRENT.name: False})
    for key in spec.keys_by_name.values():
        if older[key].fault and older.declared(key).enforced and not hparams[key].fault:
            yield _newer(f"refuses it because {older[key].problem}", keys=(older[key].key,))
            return
    binding = [constraint for constraint in spec.constraints if not constraint.advisory]
    unmet = broken(binding, hparams)
    for constraint in broken(binding, older):
        if constraint not in unmet:
            named = full_names(hparams, keys_in(constraint.holds))
            yield _newer(f"has a limit: {constraint.demand}", keys=named)
            return
    if names := tuple(sorted(_faults(lay_out(older), older) - _faults(review.layout, hparams))):
        yield _newer(f"expects other tensors: {folded(names, 6)}", tensors=names)


def _faults(layout: Placement, hparams: Hyperparameters) -> set[str]:
    surplus = hparams.model.tensors_by_name.keys() - layout.accounted
    return surplus | {slot.name for slot in layout.faults}
