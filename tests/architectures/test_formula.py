"""The formula language."""

import pytest

from ggufscope.architectures import keys
from ggufscope.architectures.formula import LAYER, choose


def test_a_formula_is_unknown_if_what_it_needs_is():
    scope = {keys.EMBEDDING_LENGTH: 64, keys.HEAD_COUNT: 0, LAYER: 3}.get
    assert (2 * keys.EMBEDDING_LENGTH + LAYER).evaluate(scope) == 131
    assert (keys.EMBEDDING_LENGTH // keys.HEAD_COUNT).evaluate(scope) is None
    assert (keys.EMBEDDING_LENGTH * keys.EXPERT_COUNT).evaluate(scope) is None
    assert choose(keys.HEAD_COUNT > 0, keys.EXPERT_COUNT, 7).evaluate(scope) == 7


def test_a_formula_cannot_be_mistaken_for_its_value():
    with pytest.raises(TypeError):
        bool(keys.HEAD_COUNT > 0)
