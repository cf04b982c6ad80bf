import csv
import io

import numpy as np
import pytest

from ggufscope.render.csv import csv_text


def test_numbers_stay_numbers_and_none_is_empty():
    rows = [("a,b", -3, -1e-5, None), ('say "x"\nthen', np.int64(7), np.float64(0.5), "")]
    assert csv_text("wxyz", rows) == 'w,x,y,z\n"a,b",-3,-1e-05,\n"say ""x""\\nthen",7,0.5,\n'


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1"])
@pytest.mark.parametrize("separator", ",;")
def test_no_cell_starts_a_formula(text, separator):
    for row in csv.reader(io.StringIO(csv_text([text], [[text]])), delimiter=separator):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
