"""Sizes and pairs as people type them."""

import re

from ggufscope.errors import UsageError

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?)b|b)?", re.IGNORECASE)


def parse_size(text: str, what: str) -> int:
    """Bytes from `4GiB`, `4.5 GB` or `1000`. A bare `4G` could be either unit, and is refused."""
    parts = _SIZE.fullmatch(text.strip())
    if not parts:
        raise UsageError(
            f"{what}: '{text}' is not a size",
            remedy="Write it as 4GiB (powers of 1024), 4.5GB (powers of 1000) or plain bytes.",
        )
    power = "kmgt".index(parts[2].lower()) + 1 if parts[2] else 0
    unit: int = (1024 if parts[3] else 1000) ** power
    whole, _, decimals = parts[1].partition(".")
    return int(whole + decimals) * unit // int("1" + "0" * len(decimals))


def parse_pair(text: str, flag: str, form: str) -> tuple[str, str]:
    """`NAME=VALUE`, split at the first equals sign."""
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise UsageError(f"{flag}: '{text}' is not of the form {form}", remedy="Write it that way.")
    return name.strip(), value
