"""The recording and our lists of names, against both real builds."""

import pytest

from ggufscope.architectures import all_specs
from ggufscope.architectures.builds import MAX_LAYERS, OLDER_MAX_EXPERTS
from ggufscope.architectures.projectors import (
    NEW_PROJECTOR_TYPES,
    PROJECTOR_TYPES,
    RETIRED_PROJECTOR_TYPES,
)
from ggufscope.architectures.tokenizers import NEW_PRE_TOKENIZERS, PRE_TOKENIZERS, TOKENIZERS
from ggufscope.formats.ggml_types import NEW_TYPES
from tests.loader import facts, names, recording, tables
from tests.loader.builds import CURRENT, OLDER, build_named, knowing
from tests.loader.layout import lay_out_to_run, verdict
from tests.loader.mutants import changes
from tests.loader.sample import Sample, all_samples

pytestmark = [pytest.mark.llama, pytest.mark.current]


def comparable(found):
    """Facts whose reals may differ in their last digit, as they do between math libraries."""
    rotations = [(b, facts.rope_arguments(line)) for line, b in found["rope"].items()]
    return found | {"rope": rotations}


def roughly(value):
    if isinstance(value, dict):
        return {name: roughly(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(roughly, value))
    return pytest.approx(value, rel=1e-5) if isinstance(value, float) else value


@pytest.mark.parametrize("sample", all_samples(), ids=lambda sample: sample.name)
def test_the_recording_is_what_the_builds_say(sample):
    known, judges = recording.recorded()[sample.name], knowing(sample.architecture)
    layout = lay_out_to_run(judges[0], sample)
    assert (changes(known.model.keys, layout.model.keys), layout.failure) == ({}, "")
    assert (layout.model.tensors, layout.model.types) == (known.model.tensors, known.model.types)
    assert {build.name: verdict(build, sample, known.model).ok for build in judges} == known.runs
    measured = facts.measure_all(judges[0], sample, layout)
    assert {name: comparable(found) for name, found in measured.items()} == roughly(
        {name: comparable(found) for name, found in known.facts.items()}
    )
    for mutant, runs in known.mutants:
        answers = {name: verdict(build_named(name), sample, mutant.model) for name in runs}
        assert {name: answer.ok for name, answer in answers.items()} == runs, (str(mutant), answers)


@pytest.mark.parametrize("name", [name for name, spec in all_specs().items() if spec.refusal])
def test_no_build_runs_what_is_recorded_as_unrunnable(name):
    assert knowing(name)
    for build in knowing(name):
        assert not verdict(build, Sample(name), lay_out_to_run(build, Sample(name)).model).ok


def test_the_recorded_architectures_are_those_of_the_builds():
    listed = {name: build_named(name).architectures for name in (CURRENT, OLDER)}
    assert recording.architectures() == listed


def test_our_lists_are_those_of_the_current_build():
    lines = list(tables.compare_lists(build_named(CURRENT)))
    assert [line.text for line in lines if not line.text.endswith("as in our table")] == []


def test_what_we_call_new_is_what_the_older_build_lacks():
    older, current = build_named(OLDER), build_named(CURRENT)
    old_tokenizers = {name for name, kind in TOKENIZERS.items() if not kind.new}
    assert names.tokenizers(older, TOKENIZERS) == old_tokenizers
    assert names.pre_tokenizers(older, PRE_TOKENIZERS) == PRE_TOKENIZERS - NEW_PRE_TOKENIZERS
    projectors = PROJECTOR_TYPES | RETIRED_PROJECTOR_TYPES
    assert names.projector_types(older, projectors) == projectors - NEW_PROJECTOR_TYPES
    new_types = names.storage_types(current).keys() - names.storage_types(older)
    assert new_types == {kind.id for kind in NEW_TYPES}
    older_limits = {"blocks": MAX_LAYERS, "experts": OLDER_MAX_EXPERTS}
    assert names.limits(older) == names.limits(current) | older_limits
