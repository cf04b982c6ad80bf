"""The parsing of what llama-debug prints."""

import numpy as np
import pytest

from ggufscope.llamacpp.inference import parse_tensors


@pytest.mark.parametrize("garbled", ["-0.1400     -0.1400,  0.5000", "-0.1400, -0.1400,  0.5000"])
def test_a_garbled_row_spoils_no_other(garbled):
    header = "common_debug_cb_eval:   l_out-0 = (f32)   ADD(a{2, 2, 1, 1}, b}) = {2, 2, 1, 1}"
    rows = [f"  [  {garbled}  ],", "  [  1.0000,  -2.0000  ],"]
    [tensor] = parse_tensors([header, *rows, "  sum = 0.0"])
    np.testing.assert_equal(tensor.values, [[np.nan, np.nan], [1, -2]])
