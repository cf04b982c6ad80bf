import pytest

from ggufscope.model.model import Model
from ggufscope.progress import no_progress
from ggufscope.values.data import Cause, unreadable_reason, unreadable_reasons
from ggufscope.values.scan import scan_model
from tests.support.builder import Blob, File, Quant


@pytest.mark.parametrize(
    ("tensor", "order", "cause", "words", "scanned"),
    [
        (Blob([256], 77, bytes(32)), "<", Cause.UNKNOWN_TYPE, "TYPE_77", False),
        (Blob([32], Quant.Q8_1, bytes(36)), "<", Cause.NO_DECODER, "Q8_1", True),
        (Blob([256], Quant.IQ2_XS, bytes(74)), ">", Cause.BYTE_ORDER, "big-endian", True),
        (Blob([16, 2], Quant.Q8_0, bytes(34)), "<", Cause.PARTIAL_BLOCKS, "of 32", False),
        (Blob([800], Quant.F32, bytes(32)), "<", Cause.CUT_SHORT, "ends", False),
        (Blob([8], Quant.F32, bytes(32), offset=0), "<", Cause.OVERLAP, "of first", False),
    ],
    ids=[cause.name for cause in Cause],
)
def test_decoding_and_the_scan_have_one_answer(path, tensor, order, cause, words, scanned):
    tensors = {"first": Blob([8], Quant.F32, bytes(32)), "t": tensor}
    model = Model.open(File({}, tensors, order=order).write(path))
    found = unreadable_reasons(model)
    assert ([*found], found["t"].cause) == (["t"], cause)
    assert words in str(found["t"])
    assert scan_model(model, no_progress).left_out == ({} if scanned else found)
    assert unreadable_reason(model, model.tensor("t")) == (
        None if cause is Cause.OVERLAP else found["t"]
    )
