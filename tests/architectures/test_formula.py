"""The formula language."""

import pytest

from ggufscope.architectures import keys
from ggufscope.architectures.formula import LAYER, choose


def test_a_formula_is_unknown_if_what_it_needs_is():
    scope = {keys.WIDTH: 64, keys.HEADS: 0, LAYER: 3}.get
    assert (2 * keys.WIDTH + LAYER).evaluate(scope) == 131
    assert (keys.WIDTH // keys.HEADS).evaluate(scope) is None
    assert (keys.WIDTH * keys.EXPERTS).evaluate(scope) is None
    assert choose(keys.HEADS > 0, keys.EXPERTS, 7).evaluate(scope) == 7


def test_a_formula_cannot_be_mistaken_for_its_value():
    with pytest.raises(TypeError):
        bool(keys.HEADS > 0)
