"""Tells whether a file that is known to be damaged was read and saved as text."""

import codecs
import re
from contextlib import suppress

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


def text_damage(source: Source, start: bytes = b"") -> str | None:
    """What was done to it, as a clause. Of a file that is not local, only `start` is looked at."""
    samples = [start[:SAMPLE_BYTES]]
    if source.path and source.size:
        with suppress(SourceError):
            offsets = {0, max(0, source.size - SAMPLE_BYTES)}
            samples = [source.read_up_to(offset, SAMPLE_BYTES) for offset in sorted(offsets)]
    change = _change(samples)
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


def _is_utf8(sample: bytes) -> bool:
    """But for a character that is cut at either end."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(re.sub(rb"\A[\x80-\xbf]{1,3}", b"", sample))
    except UnicodeDecodeError:
        return False
    return True
