"""What a check is asked to do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ggufscope.sources.base import Source
from ggufscope.sources.checksums import ChecksumList

_COMPANION_KEYS = ("adapter.", "clip.", "controlvector.", "imatrix.")
ITEM_PREFIX = "reference:"
"""In `ignore`, it starts the name of one thing that `--reference` compares."""


@dataclass(frozen=True, slots=True)
class Override:
    """Settings for the files that match one of the globs."""

    files: tuple[str, ...]
    ignore: tuple[str, ...] = ()
    expect: Mapping[str, str] = field(default_factory=dict)
    ignore_items: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Settings:
    strict: bool = False
    """Warnings fail too."""
    data: bool | None = None
    """Whether to scan tensor data. None scans a local file, and samples a remote one."""
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    expect: Mapping[str, str] = field(default_factory=dict)
    max_size: int | None = None
    require_complete: bool = False
    """A model fails if a rule was left out, other than by `ignore`."""
    exclude: tuple[str, ...] = ()
    overrides: tuple[Override, ...] = ()
    baseline: Path | None = None
    update_baseline: bool = False
    """Accept this run's findings, which are to replace the baseline's."""
    render: bool = True
    """Run the chat templates on sample conversations."""
    render_requested: bool = False
    """`render` was asked for by name, so it runs even if `select` omits it."""
    llama_cpp: Path | None = None
    """A program to run. It comes only from a flag, never from a file."""
    base: str | None = None
    """The model that every companion must fit."""
    reference: str | None = None
    """The GGUF or checkpoint that every model must have been made from."""
    ignore_items: tuple[str, ...] = ()
    """The keys and settings that may differ from the reference's, as `reference:GLOB`."""
    checksums: ChecksumList | None = None
    config: Path | None = None
    """The settings file, if it was named and not found by search. `fix` must be given it too."""

    def ignores_item(self, name: str) -> bool:
        """Whether this key, setting or part of the tokenizer may differ from the reference's."""
        item = ITEM_PREFIX + name
        return any(item == glob or fnmatchcase(item, glob) for glob in self.ignore_items)

    def why_no_data(self, source: Source) -> str | None:
        """The reason that the tensor data is not to be read in full, if there is one."""
        if self.data is None and source.remote:
            return "a remote file is only sampled; --data reads all of its tensor data"
        return "tensor data was not read, on request (--no-data)" if self.data is False else None

    @property
    def waived(self) -> dict[str, str]:
        """The rules that the user has turned off, each with the words that say so."""
        unrendered = (
            {} if self.render else {"render": "no template was run, on request (--no-render)"}
        )
        items = self.ignore_items if self.reference else ()
        return dict.fromkeys((*self.ignore, *items), "ignored on request") | unrendered

    @property
    def requested_rules(self) -> set[str]:
        """The rules that have a setting of their own. They run even if `select` omits them."""
        asked = {
            "expect": bool(self.expect),
            "max-size": self.max_size is not None,
            "incomplete": self.require_complete,
            "render": self.render and self.render_requested,
            "llama-cpp": self.llama_cpp is not None,
            "base-model": self.base is not None,
            "reference": self.reference is not None,
            "checksum": self.checksums is not None,
        }
        return {name for name, is_asked in asked.items() if is_asked}

    def ignoring(self, names: Iterable[str]) -> "Settings":
        """Ignore more rules. A rule that has a setting of its own loses that setting."""
        more, items = rules_and_items(names)
        return replace(
            self,
            ignore=split_names([*self.ignore, *more]),
            ignore_items=split_names([*self.ignore_items, *items]),
            checksums=None if "checksum" in more else self.checksums,
            expect={} if "expect" in more else self.expect,
            max_size=None if "max-size" in more else self.max_size,
            base=None if "base-model" in more else self.base,
            reference=None if "reference" in more else self.reference,
            render_requested=self.render_requested and "render" not in more,
        )

    def for_file(self, name: str, beside_models: bool = False) -> "Settings":
        """Apply the overrides that match. For a companion `beside_models`, first drop the
        expectations that are meant for those models."""
        own = self
        if beside_models:
            kept = {k: value for k, value in self.expect.items() if k.startswith(_COMPANION_KEYS)}
            own = replace(own, expect=kept)
        for override in (o for o in self.overrides if matches(name, o.files)):
            own = own.ignoring((*override.ignore, *override.ignore_items))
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


def rules_and_items(names: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split what `ignore` names into rules, and items of the reference."""
    listed = tuple(names)
    items = tuple(name for name in listed if name.startswith(ITEM_PREFIX))
    return tuple(name for name in listed if name not in items), items


def split_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Rule names, given one by one or with commas."""
    text = names if isinstance(names, str) else ",".join(names)
    return tuple(dict.fromkeys(text.replace(",", " ").split()))
