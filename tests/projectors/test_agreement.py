"""The records of projectors against libmtmd: its recorded answers, and the real one on request."""

import pytest

import ggufscope
from ggufscope.architectures.mtmd import RECORDS
from ggufscope.architectures.projectors import (
    NEW_PROJECTOR_TYPES,
    PROJECTOR_TYPES,
    RETIRED_PROJECTOR_TYPES,
)
from tests.projectors import judging
from tests.projectors.samples import SAMPLES, laid_out


def test_every_type_of_b9222_has_a_record_and_a_sample():
    records = {(kind, sense) for sense, kinds in RECORDS.items() for kind in kinds}
    assert {(sample.kind, sample.sense) for sample in SAMPLES.values()} == records
    older = (PROJECTOR_TYPES - NEW_PROJECTOR_TYPES) | RETIRED_PROJECTOR_TYPES
    assert {kind for kind, _ in records} == older - {"gemma3na"}  # it is named, and never loaded


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - RETIRED_PROJECTOR_TYPES))
def test_a_sound_projector_passes(name, path):
    base = judging.base_of(SAMPLES[name].base)
    result = ggufscope.check(laid_out(name).write(path), base=base, data=False, strict=True)
    assert (result.findings, {"projector", "base-model"} - set(result.passed)) == ((), set())


def test_the_recorded_refusals_are_found_and_no_file_that_runs_has_an_error():
    recording, trials = judging.recorded(), []
    assert recording.keys() == SAMPLES.keys()
    for name, (seed, count, checksum, answers) in recording.items():
        again = "a sample has changed: run `python -m tests.projectors --record`"
        assert judging.checksum(name, seed, count) == checksum, again
        for mutant, answer in zip(judging.mutants_of(name, seed, count), answers, strict=True):
            trials.append(judging.Trial(name, mutant, answer, judging.findings(name, mutant.model)))
    assert [str(trial) for trial in trials if trial.disagreement == "FALSE ALARM"] == []
    missed = [str(trial) for trial in trials if trial.disagreement]
    assert len(missed) <= 0.02 * sum(trial.answer != judging.RUNS for trial in trials), missed


@pytest.mark.llama
@pytest.mark.parametrize("name", SAMPLES)
def test_libmtmd_runs_the_sample(name):
    assert judging.ask(name, laid_out(name)) == (judging.RUNS, "")
