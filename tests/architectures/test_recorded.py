"""Every record against the loader's recorded answers. These tests need no llama.cpp."""

from collections import Counter
from dataclasses import replace

import pytest

from ggufscope import architectures
from ggufscope.architectures import all_specs, caches, positions
from ggufscope.architectures import keys as k
from ggufscope.architectures.formula import ALWAYS, NEVER
from ggufscope.architectures.positions import Position
from tests.loader import facts, recording
from tests.loader.builds import CURRENT, OLDER
from tests.loader.judging import Trial, findings_for, sound_problems
from tests.loader.mutants import Mutant
from tests.loader.sample import all_samples
from tests.loader.tables import NO_MODEL

RECORDED = recording.recorded()
RUNNABLE = [name for name, spec in all_specs().items() if not spec.refusal]


def test_the_architectures_with_a_record_are_those_of_the_builds():
    listed = recording.architectures()
    assert set(all_specs()) == {*listed[CURRENT], *listed[OLDER]} - NO_MODEL
    new = {name for name, spec in all_specs().items() if spec.new}
    assert new == {*listed[CURRENT]} - {*listed[OLDER]}


def test_every_architecture_that_can_run_has_a_sample():
    assert {sample.architecture for sample in all_samples()} == set(RUNNABLE)
    names = Counter(sample.name for sample in all_samples())
    assert [name for name, count in names.items() if count > 1] == []


def test_the_recording_is_of_the_present_samples():
    present = {(sample.name, recording.digest(sample)) for sample in all_samples()}
    stale = present ^ {(name, known.digest) for name, known in RECORDED.items()}
    assert not stale, "Run `python -m tests.loader record`."


def test_the_recording_has_mutants_of_both_verdicts():
    verdicts = [runs[CURRENT] for known in RECORDED.values() for _, runs in known.mutants]
    assert len(verdicts) > 5 * len(RECORDED)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize("name", RECORDED)
def test_a_sample_passes(name):
    known = RECORDED[name]
    sound = Mutant("sound", "as laid out", known.model)
    assert known.runs[CURRENT]
    assert sound_problems(Trial(sound, known.runs, findings_for(known.model, known.runs))) == []


@pytest.mark.parametrize("name", RECORDED)
def test_mutants_get_the_loaders_verdict(name):
    trials = [Trial(m, runs, findings_for(m.model, runs)) for m, runs in RECORDED[name].mutants]
    assert [str(trial) for trial in trials if trial.disagreement] == []


@pytest.mark.parametrize("name", RECORDED)
def test_cache_and_position_are_the_loaders(name):
    known = RECORDED[name]
    assert "plain" in known.facts
    assert list(facts.differences(known.model, known.facts)) == []


def wrong_positions(right):
    for scheme in (Position.NORMAL, Position.NEOX, Position.LEARNED, Position.NONE):
        if scheme is not right.scheme:
            yield scheme.value, positions.Positioning(scheme)
    if right.scheme in positions.ROTARY:
        yield (
            "another width",
            replace(right, dims=k.CONTEXT_LENGTH, sliding_dims=k.CONTEXT_LENGTH, instead=None),
        )


def wrong_caches(right):
    if not right.cached or right.borrows is ALWAYS:
        yield "a cache", replace(caches.FULL, predicts=NEVER)
        return
    yield "no cache", caches.NONE
    yield "twice the size", replace(right, passes=2 * right.passes)
    if right.sliding is not NEVER:
        yield "no window", replace(right, sliding=NEVER)
    if right.recurrent is not NEVER:
        yield "no state", replace(right, recurrent=NEVER, attends=ALWAYS)
    if right.latent is not NEVER:
        yield "values of its own", replace(right, latent=NEVER)
    for store in right.stores:
        others = tuple(other for other in right.stores if other is not store)
        yield f"no {store.kind} store", replace(right, stores=others)


@pytest.mark.parametrize(
    ("topic", "wrong"), [("position", wrong_positions), ("cache", wrong_caches)]
)
@pytest.mark.parametrize("name", RUNNABLE)
def test_a_wrong_position_or_cache_would_be_noticed(name, topic, wrong, monkeypatch):
    spec = all_specs()[name]
    samples = [known for known in RECORDED.values() if known.model.architecture == name]
    plain = {"plain": samples[0].facts["plain"]}

    def noticed(value, samples=samples):
        family = {name: replace(spec, **{topic: value})}
        monkeypatch.setattr(architectures, "_specs_in", lambda module: family)
        return any(any(facts.differences(s.model, s.facts, [topic])) for s in samples)

    assert not noticed(getattr(spec, topic), [replace(samples[0], facts=plain)])
    assert [fault for fault, value in wrong(getattr(spec, topic)) if not noticed(value)] == []
