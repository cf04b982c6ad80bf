"""The measures of a run, on outputs that are made up."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.compare.run.outputs import compare_choices, compare_logits, compare_vectors


def logits(seed=0):
    return np.random.default_rng(seed).standard_normal((64, 300)).astype(np.float32)


def test_the_divergence_is_that_of_a_from_b():
    a, b = np.log([[0.9, 0.1]]), np.log([[0.4, 0.6]])
    found = compare_logits(a, b, 0.01, experts=False)
    assert found.kl_divergence == pytest.approx(0.4 * math.log(0.4 / 0.9) + 0.6 * math.log(6))
    assert found.top_token_agreement == 0


@given(st.floats(-100, 100), st.floats(0.001, 0.5))
def test_the_error_is_relative_and_ignores_a_shift(shift, noise):
    found = compare_logits(logits() + shift + noise * logits(1), logits(), 1, experts=False)
    assert found.error == pytest.approx(noise, rel=0.05)


@given(st.integers(0, 55), st.booleans())
def test_the_first_wrong_position_is_named(start, experts):
    a = logits()
    a[start:] += 0.05 * logits(1)[start:]
    assert compare_logits(a, logits(), 0.01, experts).first_position == start


def test_one_wrong_position_is_excused_only_by_experts():
    a = logits()
    a[20] = logits(1)[20]
    assert compare_logits(a, logits(), 0.01, experts=False).first_position == 20
    assert compare_logits(a, logits(), 0.01, experts=True).first_position is None


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_never_excused(value):
    a = logits()
    a[7, 3] = value
    found = compare_logits(a, logits(), 0.5, experts=True)
    assert (found.first_position, found.error) == (7, math.inf)


def test_padding_and_tokens_that_both_sides_mask_are_left_out():
    a, b = np.pad(logits(), ((0, 0), (0, 20))), logits()
    a[:, 5], b[:, 5] = -np.inf, np.finfo(np.float32).min
    assert compare_logits(a, b, 0.01, experts=False).error == 0


def test_tokens_that_llama_cpp_suppresses_in_its_first_row_alone_are_left_out():
    a, b = logits(), logits()
    a[0, 4:9] = np.finfo(np.float32).min
    assert compare_logits(a, b, 0.01, experts=False).first_position == 0
    b[:, 4:9] = np.finfo(np.float32).min
    assert compare_logits(a, b, 0.01, experts=False).error == 0


def test_generated_tokens_are_judged_by_how_far_they_fall_short():
    b = np.tile(np.array([0, 9, 5, 4.999, 1.0]), (3, 1))
    close = compare_choices([0, 3, 2, 4], b, [1], 0.01)  # 1 stops, and no token comes twice
    assert (close.first_position, close.top_token_agreement) == (None, pytest.approx(2 / 3))
    assert compare_choices([0, 2, 4], b, [1], 0.01).first_position == 1


def test_embeddings_compare_by_direction_and_scores_by_value():
    b = logits()[:3]
    assert compare_vectors("embeddings", 3 * b, b, 0.01, pooled=True).first_position is None
    assert compare_vectors("scores", 3 * b, b, 0.01, pooled=True).first_position == 0
