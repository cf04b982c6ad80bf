"""What a check is asked to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ggufscope.errors import UsageError
from ggufscope.sizes import parse_pair
from ggufscope.sources.base import Source


@dataclass(frozen=True, slots=True)
class Override:
    """Settings for the files that match one of the globs."""

    files: tuple[str, ...]
    ignore: tuple[str, ...] = ()
    expect: Mapping[str, str] = field(default_factory=dict)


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
    require_complete: bool = False
    """A model fails if a rule was left out, other than by `ignore`."""
    exclude: tuple[str, ...] = ()
    overrides: tuple[Override, ...] = ()
    baseline: Path | None = None
    render: bool = True
    """Run the chat templates on sample conversations."""
    llama_cpp: Path | None = None
    """A program to run. It comes only from a flag, never from a file."""
    base: str | None = None
    """The model that every companion must fit."""
    reference: str | None = None
    """The GGUF or checkpoint that every model must have been made from."""

    def why_no_data(self, source: Source) -> str | None:
        """The reason that tensor data is not to be read, if there is one."""
        if self.data is None and source.remote:
            return "only the headers of a remote file are read; --data scans its tensor data"
        return "tensor data was not read, on request (--no-data)" if self.data is False else None

    @property
    def gates(self) -> set[str]:
        """The rules that were asked for by a setting of their own, and so always run."""
        asked = {
            "expect": bool(self.expect),
            "max-size": self.max_size is not None,
            "llama-cpp": self.llama_cpp is not None,
            "base-model": self.base is not None,
            "reference": self.reference is not None,
        }
        return {name for name, is_asked in asked.items() if is_asked}

    def ignoring(self, names: Iterable[str]) -> "Settings":
        """With more rules ignored. Naming a gate here takes back what it was to hold."""
        more = tuple(names)
        return replace(
            self,
            ignore=split_names([*self.ignore, *more]),
            expect={} if "expect" in more else self.expect,
            max_size=None if "max-size" in more else self.max_size,
            base=None if "base-model" in more else self.base,
            reference=None if "reference" in more else self.reference,
            render=self.render and "render" not in more,
        )

    def overrides_of(self, name: str) -> list[Override]:
        return [override for override in self.overrides if matches(name, override.files)]

    def for_file(self, name: str) -> "Settings":
        own = self
        for override in self.overrides_of(name):
            own = own.ignoring(override.ignore)
            own = replace(own, expect={**own.expect, **override.expect})
        return own


def matches(name: str, globs: Iterable[str]) -> bool:
    """Whether a glob matches the file's name or, if it has a slash, the end of its path."""
    path = "/" + name.replace("\\", "/")
    for glob in globs:
        pattern = glob.replace("\\", "/").removeprefix("./")
        pattern += "*" if pattern.endswith("/") else ""
        if "/" not in (pattern := pattern.removeprefix("**/")):
            found = fnmatchcase(path.rpartition("/")[2], pattern)
        else:
            forms = (pattern, pattern.replace("/**/", "/"))
            found = any(fnmatchcase(path, f"*/{form}") for form in forms)
        if found:
            return True
    return False


def split_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Rule names, given one by one or with commas."""
    text = names if isinstance(names, str) else ",".join(names)
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def parse_expectation(text: str) -> tuple[str, str]:
    key, value = parse_pair(text, "expect", "KEY=VALUE")
    if key[-1] in "<>!~":
        cause = f"expect: '{text}' is a comparison, and only KEY=VALUE is understood"
        raise UsageError(cause, remedy="Give the exact value after one equals sign.")
    return key, value.strip()
