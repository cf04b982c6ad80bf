"""One thin module per command, each with a function named `command`."""

from importlib.util import find_spec

_NAMES = "dump get ls card recipe check rules template tensor stats diff rope memory"
COMMANDS = tuple(name for name in _NAMES.split() if find_spec(f"{__name__}.{name}"))
