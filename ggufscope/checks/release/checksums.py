"""Checks a model's files against `--checksums`, and against the names that a store gave them."""

from collections.abc import Iterator

from ggufscope.checks.loader.wording import NO_SIZE
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Skipped, Subject
from ggufscope.model.shards import Shard
from ggufscope.sources.checksums import sha256_of
from ggufscope.sources.stores import sha256_in_name
from ggufscope.text import shorten

_STORE_HINT = (
    "Delete the file and download it again, with `ollama pull` or `hf download --force-download`."
)


def verify_checksums(subject: Subject) -> Iterator[Outcome]:
    listed, shards = subject.settings.checksums, subject.model.shards.values()
    in_names = [sha256_in_name(s.source.path) if s.source.path else None for s in shards]
    if not (listed or any(in_names)):
        yield NOT_APPLICABLE
    elif not listed and (why_not := subject.settings.why_no_data(subject.model.source)):
        yield Skipped(why_not)
    else:
        for shard, in_name in zip(shards, in_names, strict=True):
            if shard.source.size is None:
                yield Skipped(NO_SIZE, unverified=True)
            elif listed or in_name:
                yield from _verify(subject, shard, in_name)
        if subject.model.partial:
            yield Skipped("some shards are missing", unverified=bool(listed))


def _verify(subject: Subject, shard: Shard, in_name: str | None) -> Iterator[Outcome]:
    source, listed = shard.source, subject.settings.checksums
    found = sha256_of(source, subject.progress)
    whose = f"{source.filename}'s" if subject.model.shard_count > 1 else "its"
    start = f"{whose} SHA-256 is {found}"
    if in_name and in_name != found:
        yield Hit(f"{start}, but its store names it {in_name}", _STORE_HINT, about=found)
        return
    if not listed:
        return
    own = listed.for_file(str(source.path or source.name))
    same_bytes = listed.with_sha256(found)
    if not (own or same_bytes):
        own = listed.for_file("")
    if any(entry.sha256 == found for entry in own):
        return
    if own:
        under = f" for {shorten(own[0].path, 120)}" if own[0].path else ""
        message = f"{start}, but {listed.name} has {own[0].sha256}{under}"
        if same_bytes and same_bytes.path:
            message += f"; these are the bytes of {shorten(same_bytes.path, 120)}"
        yield Hit(message, about=found)
    elif not same_bytes:
        which = source.filename if subject.model.shard_count > 1 else "this file"
        reason = f"{listed.name} has neither the name nor the SHA-256 of {which}"
        yield Skipped(reason, unverified=True)
