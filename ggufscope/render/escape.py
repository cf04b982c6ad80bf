"""Makes characters that would act on a terminal, or on a reader's eye, show as themselves."""

import re

# Control characters, line separators, bidirectional overrides, the bytes of invalid UTF-8
# (which `text.decode` keeps as surrogates), and the two code points that XML forbids.
_ACTIVE = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"
# Left for `re` to compile when first needed: most reports have nothing to spell out.
ACTIVE_BEYOND_ASCII = f"[{_ACTIVE}]"
_IN_LINE = f"[\x00-\x1f{_ACTIVE}]"
_IN_BLOCK = f"[\x00-\x08\x0b-\x1f{_ACTIVE}]"


def visible(text: str) -> str:
    """One line, with `\\n`, `\\x1b` and the like spelled out."""
    return text if text.isprintable() else re.sub(_IN_LINE, spell, text)


def visible_lines(text: str) -> str:
    """The same, but newlines and tabs stay."""
    return re.sub(_IN_BLOCK, spell, text)


def spell(match: re.Match[str]) -> str:
    point = ord(match[0])
    if 0xDC80 <= point <= 0xDCFF:
        return f"\\x{point - 0xDC00:02x}"
    return f"\\u{point:04x}" if point > 0x7F else ascii(match[0])[1:-1]
