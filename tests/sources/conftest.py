import pytest

from tests.support.builder import llama
from tests.support.places import hub, server, store  # noqa: F401


@pytest.fixture
def model(path):
    return llama().write(path)
