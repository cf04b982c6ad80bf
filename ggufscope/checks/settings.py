"""What a check is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Settings:
    strict: bool = False
    """Warnings fail too."""
    data: bool | None = None
    """Whether to scan tensor data. None scans it unless the file is remote."""
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    expect: Mapping[str, str] = field(default_factory=dict)
    max_size: int | None = None
