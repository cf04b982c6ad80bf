"""Compares our tables with what a build of llama.cpp has."""

from typing import NamedTuple

from gguf import LlamaFileType

from ggufscope.architectures import all_specs
from ggufscope.architectures.builds import MAX_EXPERTS, MAX_LAYERS
from ggufscope.architectures.projectors import PROJECTOR_TYPES, RETIRED_PROJECTOR_TYPES
from ggufscope.architectures.tokenizers import PRE_TOKENIZERS, TOKENIZERS
from ggufscope.checks.rules.container import GGML_MAX_DIMS, GGML_MAX_NAME
from ggufscope.describe.memory.cache import MAX_SEQUENCES
from ggufscope.formats.ggml_types import file_type_label, tensor_type
from tests.loader import facts, names, recording
from tests.loader.layout import suited, verdict
from tests.loader.sample import all_samples

NO_MODEL = {"clip"}
"""In llama.cpp's list only so that llama-quantize takes a projector."""
_IDS = range(LlamaFileType.GUESSED)
_LIMITS = {"sequences": MAX_SEQUENCES, "dims": GGML_MAX_DIMS, "name": GGML_MAX_NAME}
_LIMITS |= {"blocks": MAX_LAYERS, "experts": MAX_EXPERTS}


class Line(NamedTuple):
    text: str
    differs: bool = False


def _lists(title, place, theirs, ours, unlisted=()):
    """`unlisted` are names of ours that a build need not have."""
    if theirs is None:
        yield Line(f"{title}: not compared, since the build has no libmtmd.so")
        return
    new, gone = sorted({*theirs} - {*ours}), sorted({*ours} - {*theirs} - {*unlisted})
    yield Line(f"{title}: {len(theirs)}, {f'see {place}' if new or gone else 'as in our table'}")
    for label, found in (("new", new), ("only in our table", gone)):
        if found:
            yield Line(f"  {label}: {', '.join(found)}", differs=True)


def new_architectures(build):
    return sorted({*build.architectures} - {*all_specs()} - NO_MODEL)


def _storage(rows):
    return [f"{id} {name} ({values} values in {size} bytes)" for id, (name, values, size) in rows]


def _file_types(build):
    """A retired number keeps its label, so only the build's numbers are compared."""
    theirs = names.file_types(build)
    ours = [f"{number} {file_type_label(number)}" for number in theirs]
    theirs = [f"{number} {name}" for number, name in theirs.items()]
    yield from _lists("file types", "formats/ggml_types.py", theirs, ours, unlisted=ours)


def _changed_samples(build):
    """Those for which the build gives other answers than the recording has."""
    samples = {sample.name: sample for sample in all_samples()}
    asked, changed = 0, []
    for name, known in recording.recorded().items():
        if name not in samples or known.model.architecture not in build.architectures:
            continue
        asked += 1
        if not (answer := verdict(build, samples[name], known.model)).ok:
            changed.append(f"  {name}: {answer.reason[:150]}")
        else:
            now = facts.measure(build, known.model, suited(build, samples[name], facts.PLAIN)) or {}
            if other := [k for k, v in known.facts.get("plain", {}).items() if now.get(k) != v]:
                changed.append(f"  {name}: differs in {', '.join(other)}")
    yield Line(f"recorded samples: {asked - len(changed)} of {asked} run as recorded")
    yield from (Line(text, differs=True) for text in changed)


def compare_lists(build):
    listed = {*build.architectures} - NO_MODEL
    yield from _lists("architectures", "architectures/families/", listed, all_specs())
    kinds = [kind for kind in map(tensor_type, _IDS) if kind.known]
    ours = _storage((k.id, (k.name, k.block_size, k.block_bytes)) for k in kinds)
    theirs = _storage(names.storage_types(build).items())
    yield from _lists("storage types", "formats/ggml_types.py", theirs, ours)
    yield from _file_types(build)
    place = "architectures/tokenizers.py"
    yield from _lists("tokenizers", place, names.tokenizers(build, TOKENIZERS), TOKENIZERS)
    theirs = names.pre_tokenizers(build, PRE_TOKENIZERS)
    yield from _lists("pre-tokenizers", place, theirs, PRE_TOKENIZERS)
    ours = PROJECTOR_TYPES | RETIRED_PROJECTOR_TYPES
    theirs, place = names.projector_types(build, ours), "architectures/projectors.py"
    yield from _lists("projector types", place, theirs, ours, RETIRED_PROJECTOR_TYPES)
    theirs, ours = ([f"{n} {v}" for n, v in x.items()] for x in (names.limits(build), _LIMITS))
    yield from _lists("limits", "architectures/builds.py and tests/loader/tables.py", theirs, ours)


def compare(build):
    yield from compare_lists(build)
    yield from _changed_samples(build)
