"""The gguf package's own tools, as the judges of what a file holds."""

import io
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

from gguf.scripts import gguf_dump


def stock_dump(*arguments):
    """What gguf-dump prints."""
    out = io.StringIO()
    with patch.object(sys, "argv", ["gguf-dump", *map(str, arguments)]), redirect_stdout(out):
        gguf_dump.main()
    return out.getvalue()


def assert_superset(ours, theirs, where=""):
    if not isinstance(theirs, dict):
        assert ours == theirs, where
        return
    for key, value in theirs.items():
        assert key in ours, f"{where}/{key}"
        assert_superset(ours[key], value, f"{where}/{key}")
