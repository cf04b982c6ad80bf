"""The specs and formulas, against the gguf package's own tables."""

import gguf
import pytest

from ggufscope.architectures import SPECS, general, keys, spec_for
from ggufscope.architectures.formula import LAYER, choose
from ggufscope.architectures.spec import Key
from ggufscope.model.names import parse_name
from tests.support.tiny import RECIPES

GGUF_KEYS = {
    name.removeprefix("{arch}.")
    for group in vars(gguf.Keys).values()
    if isinstance(group, type)
    for name in vars(group).values()
    if isinstance(name, str)
}


def tensors_of(spec):
    return [*spec.tensors, *(tensor for stack in spec.stacks for tensor in stack.tensors)]


def test_every_spec_has_a_tiny_model():
    assert {recipe.architecture for recipe in RECIPES.values()} == set(SPECS)


def test_only_known_names_have_a_spec():
    assert spec_for("gpt-oss").name == "gpt-oss"
    assert spec_for("jamba") is spec_for(None) is None


@pytest.mark.parametrize("name", SPECS)
def test_names_are_those_of_the_gguf_package(name):
    spec = SPECS[name]
    assert name in general.KNOWN
    assert set(spec.keys_by_name) <= GGUF_KEYS | {"rope.scale_linear"}  # no longer written
    roles = {known.rpartition("{bid}.")[2] for known in gguf.TENSOR_NAMES.values()}
    assert {parse_name(tensor.name).role for tensor in tensors_of(spec)} <= roles


@pytest.mark.parametrize("name", SPECS)
def test_formulas_use_only_keys_that_the_spec_declares(name):
    spec = SPECS[name]
    formulas = [spec.rotates, spec.sliding, spec.recurrent, spec.predicts]
    formulas += [constraint.holds for constraint in spec.constraints]
    formulas += [f for t in tensors_of(spec) for f in (*t.dims, t.when, t.computed, t.inspected)]
    used = {v.name for formula in formulas for v in formula.variables() if isinstance(v, Key)}
    assert used <= set(spec.keys_by_name)


def test_a_formula_is_unknown_if_what_it_needs_is():
    scope = {keys.WIDTH: 64, keys.HEADS: 0, LAYER: 3}.get
    assert (2 * keys.WIDTH + LAYER).evaluate(scope) == 131
    assert (keys.WIDTH // keys.HEADS).evaluate(scope) is None
    assert (keys.WIDTH * keys.EXPERTS).evaluate(scope) is None
    assert choose(keys.HEADS > 0, keys.EXPERTS, 7).evaluate(scope) == 7


def test_a_formula_cannot_be_mistaken_for_its_value():
    with pytest.raises(TypeError):
        bool(keys.HEADS > 0)
