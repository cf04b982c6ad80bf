"""Makes characters that would act on a terminal, a CI log or a reader's eye, show as themselves."""

import re

# Control characters, line separators, bidirectional overrides, the bytes of invalid UTF-8
# (which `text.decode` keeps as surrogates), and the two code points that XML forbids.
_ACTIVE = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"
# Left for `re` to compile when first needed: most reports have nothing to spell out.
ACTIVE_BEYOND_ASCII = f"[{_ACTIVE}]"
_IN_LINE = f"[\x00-\x1f{_ACTIVE}]"
_IN_BLOCK = f"[\x00-\x08\x0b-\x1f{_ACTIVE}]"
# The second character of `::` at the start of a line (GitHub), or of `##[` (GitHub and Azure),
# `##vso[` (Azure) or `##teamcity[` anywhere.
_CI_COMMAND = r"(?mi)(^[^\S\n]*:(?=:)|#(?=#(?:vso|teamcity)?\[))(.)"


def visible(text: str) -> str:
    """One line, with `\\n`, `\\x1b` and the like spelled out."""
    return text if text.isprintable() else re.sub(_IN_LINE, spell, text)


def visible_lines(text: str) -> str:
    """The same, but newlines and tabs stay."""
    return re.sub(_IN_BLOCK, spell, text)


def no_ci_commands(text: str, spelling: str = "\\x{:02x}") -> str:
    """Breaks what a CI runner would obey in its log: `::error::` becomes `:\\x3aerror::`.

    Call it on finished lines, since wrapping or joining can make a command. `spelling` is how
    the output's format writes a character by its number.
    """
    if "::" not in text and "##" not in text:
        return text
    return re.sub(_CI_COMMAND, lambda found: found[1] + spelling.format(ord(found[2])), text)


def url(anchor: str | None, path: str | None) -> str:
    """Where a link goes. Whatever the path holds, it stays relative: no scheme and no host."""
    from urllib.parse import quote

    place = quote((path or "").lstrip("/"), errors="surrogateescape")
    return f"{place}#{anchor}" if anchor else place


def spell(match: re.Match[str]) -> str:
    point = ord(match[0])
    if 0xDC80 <= point <= 0xDCFF:
        return f"\\x{point - 0xDC00:02x}"
    return f"\\u{point:04x}" if point > 0x7F else ascii(match[0])[1:-1]
