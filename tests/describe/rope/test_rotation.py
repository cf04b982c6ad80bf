import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.describe.rope.rotation import Rotation, rotate
from ggufscope.errors import UsageError
from tests.support.ggml import ggml_rope

PAIRS = st.integers(3, 32)
POSITIONS = st.integers(-5000, 5000)


def vector(length, seed=0):
    return np.random.default_rng(seed).standard_normal(length)


@pytest.mark.parametrize(
    ("down", "expected"),
    [
        (False, [[-0.6009, 2.7568, 1.9782, 2.0182], [-2.2257, 1.6550, 1.8212, 2.1386]]),
        (True, [[-0.6038, 2.7703, 1.9816, 2.0216], [-2.3146, 1.7211, 1.8465, 2.1684]]),
    ],
)
def test_xpos_gives_the_published_vectors(down, expected):
    rotated = rotate([2, 2, 2, 2], [1, 8], xpos_base=512, xpos_down=down)
    np.testing.assert_allclose(rotated, expected, rtol=0, atol=1e-4)


def test_pairings_and_partial_rotation():
    cos, sin = math.cos(1), math.sin(1)
    one = [1, 0, 0, 0, 7]
    np.testing.assert_allclose(rotate(one, [1], n_dims=4), [[cos, sin, 0, 0, 7]])
    np.testing.assert_allclose(rotate(one, [1], n_dims=4, mode="neox"), [[cos, 0, sin, 0, 7]])


@given(PAIRS, POSITIONS, st.sampled_from(["mrope", "imrope"]), st.data())
def test_mrope_with_one_position_on_every_axis_is_neox(pairs, position, mode, data):
    cuts = sorted(data.draw(st.lists(st.integers(1, pairs), min_size=3, max_size=3)))
    sections = np.diff([0, *cuts, pairs]).tolist()
    values = vector(2 * pairs)
    spellings = [position, (position,) * 3, (position,) * 4]
    rotated = rotate(values, spellings, mode=mode, sections=sections)
    np.testing.assert_array_equal(rotated, rotate(values, [position] * 3, mode="neox"))


@given(PAIRS, POSITIONS, POSITIONS, st.sampled_from([None, 4096.0]))
def test_scores_depend_only_on_distance(pairs, first, second, xpos_base):
    query, key = vector(2 * pairs, 1), vector(2 * pairs, 2)
    queries = rotate(query, [first, first + 37], xpos_base=xpos_base)
    keys = rotate(key, [second, second + 37], xpos_base=xpos_base, xpos_down=bool(xpos_base))
    assert queries[0] @ keys[0] == pytest.approx(queries[1] @ keys[1], abs=1e-8)


def test_yarn_ramp_of_deepseek_v3():
    # Transformers gives this model correction dims 10 and 23.
    yarn = Rotation(n_dims=64, n_ctx_orig=4096, freq_scale=1 / 40, ext_factor=1)
    assert yarn.correction_dims() == (10, 23)
    assert yarn.scalings()[[0, 10, 23, 31]] == pytest.approx([1, 1, 1 / 40, 1 / 40])
    assert yarn.magnitude() == pytest.approx(1.3689, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "mrope", "sections": [1, 1, 1]}, "sections totals 3, not 4"),
        ({"mode": "imrope", "sections": [5, -1, 0]}, "none may be negative"),
        ({"mode": "mrope"}, "sections is needed"),
        ({"sections": [2, 1, 1]}, "sections needs mode mrope"),
        ({"mode": "vision"}, "mode is vision"),
        ({"n_dims": 3}, "n_dims is 3"),
        ({"n_dims": 10}, "vector has 8 values, but n_dims is 10"),
        ({"freq_base": 0}, "freq_base is 0"),
        ({"freq_scale": math.nan}, "freq_scale is nan"),
        ({"ext_factor": 1}, "n_ctx_orig is 0"),
        ({"ext_factor": 1, "n_ctx_orig": 8, "freq_base": 1}, "freq_base is 1"),
        ({"freq_factors": [1, 1]}, "freq_factors has 2 values"),
        ({"freq_factors": [1, 1, 0, 1]}, "freq_factors holds 0"),
        ({"xpos_down": True}, "xpos_down needs"),
    ],
)
def test_a_bad_parameter_is_named(options, words):
    with pytest.raises(UsageError, match=words):
        rotate(np.ones(8), [1], **options)


def test_bad_shapes_are_refused():
    with pytest.raises(UsageError, match="vector has 2 axes"):
        rotate(np.ones((2, 4)), [1])
    with pytest.raises(UsageError, match="positions has one of 3 axes"):
        rotate(np.ones(4), [(1, 2, 3)])


def random_parameters(mode, scaling, random):
    pairs = int(random.integers(4, 65))
    cuts = np.sort(random.integers(1, pairs + 1, 3))
    stretched = scaling in ("linear", "yarn", "all")
    return {
        "mode": mode,
        "n_dims": 2 * pairs,
        "n_ctx_orig": int(2 ** random.uniform(6, 17)),
        "freq_base": 10 ** random.uniform(2, 7),
        "freq_scale": 1 / random.uniform(0.5, 64) if stretched else 1.0,
        "ext_factor": {"yarn": 1.0, "all": random.uniform(0, 1)}.get(scaling, 0.0),
        "attn_factor": random.uniform(0.5, 1.5),
        "beta_fast": random.uniform(8, 64),
        "beta_slow": random.uniform(0.5, 4),
        "sections": np.diff([0, *cuts, pairs]).tolist() if "mrope" in mode else None,
        "freq_factors": random.uniform(1, 32, pairs) if scaling in ("factors", "all") else None,
    }


@pytest.mark.llama
@pytest.mark.parametrize("scaling", ["none", "linear", "yarn", "factors", "all"])
@pytest.mark.parametrize("mode", ["normal", "neox", "mrope", "imrope"])
def test_agrees_with_ggml(mode, scaling):
    for seed in range(50):
        random = np.random.default_rng(seed)
        parameters = random_parameters(mode, scaling, random)
        values = random.uniform(-1, 1, parameters["n_dims"] + random.choice([0, 2, 32]))
        limits = np.array([[2], [16], [256], [4096], [32768]])
        positions = random.integers(0, limits, (len(limits), 4))
        positions = positions if parameters["sections"] else positions[:, 0]
        error = rotate(values, positions, **parameters) - ggml_rope(values, positions, **parameters)
        # ggml builds each angle by repeated multiplication in float32, so it drifts with position.
        assert (np.abs(error) <= 2e-6 * limits).all(), (seed, parameters)
