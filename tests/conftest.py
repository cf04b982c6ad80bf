"""Settings for every test, and the switches for those that need something from outside."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")
# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

SWITCHES = {
    "llama": "GGUFSCOPE_LLAMA_CPP",
    "current": "GGUFSCOPE_LLAMA_CPP_CURRENT",
    "models": "GGUFSCOPE_MODELS",
    "converter": "GGUFSCOPE_CONVERTER",
    "torch": "GGUFSCOPE_TORCH",
    "hub": "GGUFSCOPE_HUB",
    "browser": "GGUFSCOPE_CHROMIUM",
    "firefox": "GGUFSCOPE_FIREFOX",
    "vulkan": "GGUFSCOPE_VULKAN",
    "sarif": "GGUFSCOPE_SARIF_SCHEMA",
    "packaging": "GGUFSCOPE_PACKAGING",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for marker, variable in SWITCHES.items():
            if item.get_closest_marker(marker) and not os.environ.get(variable):
                item.add_marker(pytest.mark.skip(reason=f"{variable} is not set"))


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")


@pytest.fixture
def path(tmp_path):
    """A place for one model."""
    return tmp_path / "model.gguf"


@pytest.fixture(scope="session")
def models():
    """The folder of downloaded models, with gguf/ and hf/ in it. Needs the `models` marker."""
    return Path(os.environ[SWITCHES["models"]])
