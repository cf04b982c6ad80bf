import pytest

import ggufscope
from fixtures.build import FIXTURES
from tests.support.schemas import ROOT


@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_rebuild_byte_for_byte(path, name):
    stored = ROOT / "fixtures" / name
    assert FIXTURES[name]().write(path).read_bytes() == stored.read_bytes()
    assert ggufscope.check(stored, strict=True).ok != name.startswith("broken")
