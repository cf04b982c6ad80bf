"""What a check is asked to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ggufscope.sizes import parse_pair
from ggufscope.sources.base import Source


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

    def why_no_data(self, source: Source) -> str | None:
        """The reason that tensor data is not to be read, if there is one."""
        if self.data is None and source.remote:
            return "only the headers of a remote file are read; --data scans its tensor data"
        return "tensor data was not read, on request (--no-data)" if self.data is False else None


def split_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Rule names, given one by one or with commas."""
    text = names if isinstance(names, str) else ",".join(names)
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def parse_expectation(text: str) -> tuple[str, str]:
    key, value = parse_pair(text, "expect", "KEY=VALUE")
    return key, value.strip()
