"""What a file is, when it is not a GGUF that can be read: another format, or one saved as text."""

import codecs
import re
from contextlib import suppress

import numpy as np

from ggufscope.errors import FormatError, NotGGUFError, SourceError
from ggufscope.sources.base import Source
from ggufscope.text import byte_size, decode, shorten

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


MAGIC = b"GGUF"
_CONVERT = "Convert the model with llama.cpp's convert_hf_to_gguf.py."
_RECONVERT = "Convert the original model again with a current llama.cpp."
_UNPACK = "Unpack it first."
_LEGACY = {b"tjgg": "GGJT", b"fmgg": "GGMF", b"algg": "GGLA", b"lmgg": "GGML"}
_SAMPLE_BYTES = 1024

# The first pattern that matches the start of the file names it.
_SIGNATURES = (
    (rb"\Z", "an empty file", "The download or conversion wrote nothing: run it again."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml)",
        "a web page",
        "Download the file itself: on Hugging Face, use the /resolve/ link, not /blob/.",
    ),
    (rb"(?s).{5}\0\0\0\{\s*[\"}]", "a safetensors file", _CONVERT),
    (rb"(?s)PK\x03\x04.*data\.pkl", "a PyTorch zip checkpoint", _CONVERT),
    (
        rb"PK\x03\x04",
        "a zip archive, such as a PyTorch checkpoint",
        "Unpack it, or if it is a checkpoint, convert it with llama.cpp's convert_hf_to_gguf.py.",
    ),
    (rb"\x80[\x02-\x05]", "a pickle, such as a PyTorch checkpoint", _CONVERT),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK),
    (
        rb"\0{16}",
        "a file with zeros in place of its header",
        "Quantizing or merging did not finish: llama.cpp writes the header last. Run it again. "
        "If the file was downloaded, compare its checksum, which `ggufscope ls --hash` gives.",
    ),
    (rb"\xff\xfeG\0G\0U\0F\0|\xfe\xff\0G\0G\0U\0F", "a GGUF saved as UTF-16 text", COPY_AS_BINARY),
    (rb"\xef\xbb\xbfGGUF[\x02\x03]", "a GGUF saved as UTF-8 text", COPY_AS_BINARY),
)


# i32 entries | i32 length | name | i32 calls | i32 count | f32 values ... | the next entry
_OLD_IMATRIX = re.compile(rb"(?s)..\0\0(.)\0\0\0([\w.]+?\.weight)")


class OldImatrixError(NotGGUFError):
    """The file is an importance matrix from before they were GGUF. That is no fault in it."""


def require_gguf(source: Source, start: bytes) -> None:
    """Raise unless these first bytes of the source open a GGUF of a version that can be read."""
    if (entry := _OLD_IMATRIX.match(start)) and entry[1][0] == len(entry[2]):
        raise OldImatrixError(
            "not a GGUF file: it is an importance matrix in llama.cpp's older .dat format",
            source=source.name,
            remedy="llama-quantize takes it as it is. To look into it, convert it with "
            "`llama-imatrix -m MODEL --in-file FILE -o imatrix.gguf`.",
        )
    if not start or not MAGIC.startswith(start[:4]):
        what, remedy = _identify(start[:_SAMPLE_BYTES])
        raise NotGGUFError(
            f"not a GGUF file: it is {what}",
            source=source.name,
            remedy=join_remedy(source.filename) or remedy,
        )
    if len(start) < 8:
        return
    version = min(int.from_bytes(start[4:8], "little"), int.from_bytes(start[4:8], "big"))
    if start[5:8] == b"   ":
        message = "it was saved as text, which changed each zero byte to a space"
        raise FormatError(message, source=source.name, offset=5, remedy=COPY_AS_BINARY)
    if version == 1:
        message = "this is GGUF v1, which neither the gguf package nor llama.cpp loads any more"
        raise FormatError(message, source=source.name, offset=4, remedy=_RECONVERT)
    if version not in (2, 3):
        raise FormatError(
            f"GGUF version {version} is not known; versions 2 and 3 are",
            source=source.name,
            offset=4,
            remedy="Download the file again or, if the version is new, upgrade ggufscope.",
        )


def join_remedy(filename: str) -> str:
    """Return advice for a piece of a file that was split for upload, or else an empty string."""
    stem, _, piece = filename.rpartition(".part")
    number, _, count = piece.partition("of")
    if not (stem and number.isdecimal() and count.isdecimal()):
        return ""
    return f"This is piece {number} of {count}: join the pieces in order (cat or copy /b) first."


def _identify(start: bytes) -> tuple[str, str]:
    if start.startswith(b"version https://git-lfs"):
        size = re.search(rb"^size (\d{1,20})", start, re.MULTILINE)
        promise = f" to {int(size[1]):,} bytes ({byte_size(int(size[1]))})" if size else ""
        return f"a Git LFS pointer{promise}", "Run `git lfs pull` to fetch the real file."
    if legacy := _LEGACY.get(start[:4]):
        version = "" if legacy == "GGML" else f" v{int.from_bytes(start[4:8], 'little')}"
        return f"a legacy {legacy}{version} file, from before GGUF", _RECONVERT
    for pattern, what, remedy in _SIGNATURES:
        if re.match(pattern, start):
            return what, remedy
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", start):
        line = shorten(decode(start).strip().partition("\n")[0].strip())
        return f'text that starts "{line}"', "Check the path; a failed download can leave this."
    return f"data that starts with the bytes {start[:4].hex(' ')}", "Check the path."
