"""Tells whether a file that is known to be damaged was read and saved as text."""

import codecs
import re
from contextlib import suppress

import numpy as np

from ggufscope.errors import SourceError
from ggufscope.sources.base import Source

COPY_AS_BINARY = (
    "Copy or download it again as binary: no editor, no FTP in ASCII mode, "
    "no line-end conversion, and no > in Windows PowerShell."
)
SAMPLE_BYTES = 2**16

# Text never has such a byte after a line end, so a line end before one is part of a number.
_IN_NUMBER = rb"[\0\x80-\xbf]"
_CONTROL = rb"[\x01-\x08\x0e-\x1f](?!\0)"
# Weights have all 26 of those control bytes. A header has them mostly before a zero, in lengths.
_CONTROLS_IN_WEIGHTS = 16
# As many line ends as this, with no CR among as many bytes, are no chance.
_MANY_LINE_ENDS = 32
# Quantized weights have any two bytes in a row once in 64 KiB, and F16 ones these once in a MiB.
_PAIR_SAMPLE_BYTES = 2**25
_PIECE_BYTES = 2**18
_MANY_PAIRS = 16


def text_damage(source: Source, start: bytes = b"") -> str | None:
    """Describe the damage as a clause, or return None. A remote file is judged by `start` alone."""
    samples = [start[:SAMPLE_BYTES]]
    lacks_cr_lf = False
    if source.path and source.size:
        with suppress(SourceError):
            lacks_cr_lf = _lacks_cr_lf(source, source.size)
            offsets = {0, max(0, source.size - SAMPLE_BYTES)}
            samples = [source.read_up_to(offset, SAMPLE_BYTES) for offset in sorted(offsets)]
    change = _change(samples) or ("changed each CR LF to LF" if lacks_cr_lf else None)
    return change and f"it was saved as text, which {change}"


def _change(samples: list[bytes]) -> str | None:
    data = b"".join(samples)
    if all(map(_is_utf8, samples)):
        controls = set(re.findall(_CONTROL, data))
        if "\ufffd".encode() in data or len(controls) >= _CONTROLS_IN_WEIGHTS:
            return "replaced the bytes that are not UTF-8"
    # A sample may start between the two bytes of a line end.
    has_bare_lf = any(re.search(rb"[^\r]\n", sample) for sample in samples)
    if not has_bare_lf and re.search(rb"\r\n" + _IN_NUMBER, data):
        sure = b"\r\n\0\0\0" in data or len(re.findall(rb"\r\n" + _IN_NUMBER, data)) >= 3
        return "changed each LF to CR LF" if sure else None
    if b"\r" not in data and len(re.findall(rb"\n[\x80-\xbf]", data)) >= _MANY_LINE_ENDS:
        return "changed each CR to LF"
    return None


def _lacks_cr_lf(source: Source, size: int) -> bool:
    """Whether CR LF is nearly absent, though the pairs of bytes most like it are common.

    Each CR CR LF leaves one behind.
    """
    before_lf, after_cr = np.zeros(256, np.int64), np.zeros(256, np.int64)
    for start in range(max(0, size - _PAIR_SAMPLE_BYTES), size, _PIECE_BYTES):
        piece = np.frombuffer(source.read_up_to(start, _PIECE_BYTES + 1), np.uint8)
        before_lf += np.bincount(piece[:-1][piece[1:] == 0x0A], minlength=256)
        after_cr += np.bincount(piece[1:][piece[:-1] == 0x0D], minlength=256)
    alike = min(before_lf[0x0C], before_lf[0x0E], after_cr[0x09], after_cr[0x0B])
    return bool(after_cr[0x0A] < alike // _MANY_PAIRS)


def _is_utf8(sample: bytes) -> bool:
    """But for a character that is cut at either end."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(re.sub(rb"\A[\x80-\xbf]{1,3}", b"", sample))
    except UnicodeDecodeError:
        return False
    return True
