"""Counts, sizes, shares and pairs as people type them."""

import math
import re

from ggufscope.errors import UsageError

# Separators must mark thousands: in `4,5` the comma is someone's decimal point.
_WHOLE = r"(?:[1-9][0-9]{0,2}(?:[,_ ][0-9]{3}){1,6}|[0-9]{1,20})"
_COUNT = rf"(?ai)\+?({_WHOLE})\s*(?:([km])i?)?"
_SIZE = rf"(?ai)({_WHOLE}(?:\.[0-9]{{1,20}})?)\s*(?:([kmgt])(i?)b|b)?"


def read_count(text: str) -> int | None:
    """From `32768`, `32,768` or `32k`; None from anything else.

    k is 1,024 and M is 1,048,576, as in the context lengths of model cards.
    """
    if not (parts := re.fullmatch(_COUNT, text.strip())):
        return None
    return int(_digits(parts[1])) * {"": 1, "k": 2**10, "m": 2**20}[(parts[2] or "").lower()]


def _digits(number: str) -> str:
    return re.sub("[,_ ]", "", number)


def parse_size(text: str, what: str) -> int:
    """Bytes from `4GiB`, `4.5 GB` or `1000`. A bare `4G` could be either unit, and is refused."""
    parts = re.fullmatch(_SIZE, text.strip())
    # `4,500 GB` is four and a half in much of the world.
    if not parts or (parts[2] and "," in parts[1]):
        raise UsageError(
            f"{what}: '{text}' is not a size",
            remedy="Write it as 4GiB (powers of 1024), 4.5GB (powers of 1000) or plain bytes.",
        )
    power = "kmgt".index(parts[2].lower()) + 1 if parts[2] else 0
    unit: int = (1024 if parts[3] else 1000) ** power
    whole, _, decimals = _digits(parts[1]).partition(".")
    return int(whole + decimals) * unit // int("1" + "0" * len(decimals))


def parse_pair(text: str, flag: str, form: str) -> tuple[str, str]:
    """`NAME=VALUE`, split at the first equals sign."""
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise UsageError(f"{flag}: '{text}' is not of the form {form}", remedy="Write it that way.")
    return name.strip(), value


def parse_share(text: str, what: str) -> tuple[float, str]:
    """From `5%` or `0.05`, with a warning if a bare number looks like a percentage."""
    number = text.strip().removesuffix("%")
    try:
        value = float(number)
    except ValueError:
        remedy = "Write it as 5% or 0.05, with a point for decimals."
        raise UsageError(f"{what}: '{text}' is not a number", remedy=remedy) from None
    if number != text.strip():
        return value / 100, ""
    warning = (
        f"{what} {number} allows an error of {100 * value:g}%, which even a tensor of zeros "
        f"passes. For {value:g} percent, write {number}%."
    )
    return value, warning if 1 <= value < math.inf else ""
