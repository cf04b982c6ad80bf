"""What is wrong with a file stands at the top of each report that describes it."""

import numpy as np
import pytest

from tests.support.builder import blob, llama
from tests.support.running import cli
from tests.support.tiny import write_tiny


@pytest.mark.parametrize("format", ["table", "markdown"])
@pytest.mark.parametrize("command", ["overview", "dump", "ls", "memory", "recipe", "rope", "stats"])
def test_a_cut_file_says_so_in_the_first_lines(path, command, format):
    path.write_bytes(llama().write(path).read_bytes()[:-100])
    lines = cli(command, path, "--format", format).out.splitlines()
    assert any("the file is incomplete" in line for line in lines[:5])


def test_tensor_leads_with_values_that_are_not_finite(path):
    file = llama()
    file.tensors["t"] = blob([1.0, np.nan])
    assert cli("tensor", file.write(path), "t").out.splitlines()[2] == "Non-finite values"


def test_a_long_table_of_rope_pairs_waits_for_full(path):
    write_tiny("llama", path, sizes={"embedding_length": 128, "rope.dimension_count": 32})
    short, full = (cli("rope", path, *flags).out for flags in ([], ["--full"]))
    assert "--full lists the 16 pairs" in short and "Radians per token" not in short
    assert "Radians per token" in full
