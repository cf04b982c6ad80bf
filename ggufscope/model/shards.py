"""Finds and reads all the shards of a split model, given any one of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from gguf import Keys

from ggufscope.errors import FormatError, MissingSourceError, SourceError
from ggufscope.formats.header import MAX_SHARDS, Header
from ggufscope.formats.identify import MAGIC
from ggufscope.formats.reader import read_header
from ggufscope.model.problems import Problem
from ggufscope.sources.base import Source
from ggufscope.sources.names import SHARD_NAME
from ggufscope.text import listing

_SAME_RUN = "Use the files of one llama-gguf-split run, under the names that it gave them."


class Shard(NamedTuple):
    """One file of a model. A model that is not split has one."""

    number: int
    """From 0."""
    source: Source
    header: Header


@dataclass(slots=True)
class ShardSet:
    shards: list[Shard]
    """Those that were read, in order."""
    count: int = 1
    missing: list[str] = field(default_factory=list)
    """File names of those that were not."""
    problems: list[Problem] = field(default_factory=list)


def shard_name(stem: str, number: int, count: int) -> str:
    return f"{stem}-{number + 1:05}-of-{count:05}.gguf"


def claimed_count(header: Header) -> int:
    """How many shards a file says its set has. A merged file keeps the key, at 0."""
    return _integer(header, Keys.Split.LLM_KV_SPLIT_COUNT) or 1


def read_shards(source: Source) -> ShardSet:
    header = read_header(source)
    count = claimed_count(header)
    if count <= 1:
        return ShardSet([Shard(0, source, header)])
    if others := source.other_shards():
        return _listed_shards(source, header, others, count)
    found = _named_shards(source, header, count)
    if len(found.shards) < found.count and (offset := next_gguf(source, header)):
        found.problems = [_joined(source, offset, count)]
    return found


def next_gguf(source: Source, header: Header) -> int | None:
    """Where a second GGUF file starts, if one has been joined to the end of this one."""
    source.finish()
    end = max((t.data_offset + t.nbytes for t in header.tensors), default=header.end)
    padding = -end % header.alignment
    if source.sequential or (source.size or 0) <= end + padding:
        return None
    with suppress(SourceError):  # as from a server that ignores ranges
        for offset in (end + padding, end):
            if source.read_up_to(offset, len(MAGIC)) == MAGIC:
                return offset
    return None


def _joined(source: Source, offset: int, count: int) -> Problem:
    return Problem(
        "missing-shard",
        f"another GGUF starts at byte {offset:,} of {source.filename}: shards of a set of "
        f"{count:,} were joined end to end, as by cat, and llama.cpp sees only the first",
        "Use the shards as they were, or merge them with llama-gguf-split --merge.",
    )


def _listed_shards(source: Source, header: Header, others: list[Source], count: int) -> ShardSet:
    files = [(source, header), *((other, read_header(other)) for other in others)]
    shards = {(shard := Shard(_number(file[1]), *file)).number: shard for file in files}
    found = ShardSet([shards[number] for number in sorted(shards)], count)
    if len(shards) < count:
        message = f"missing {count - len(shards):,} of {count:,} shards"
        found.problems.append(Problem("missing-shard", message, "Pull or create the model again."))
    else:
        found.problems += _mismatches(found)
    return found


def _named_shards(source: Source, header: Header, count: int) -> ShardSet:
    name = SHARD_NAME.fullmatch(source.filename)
    if not name or not 1 <= int(name["number"]) <= int(name["count"]) <= MAX_SHARDS:
        return _lone_shard(source, header, count)

    given = Shard(int(name["number"]) - 1, source, header)
    found = ShardSet([], int(name["count"]))
    names = [shard_name(name["stem"], number, found.count) for number in range(found.count)]
    absent = []
    for filename, outcome in zip(names, _read_all(given, names), strict=True):
        if isinstance(outcome, Shard):
            found.shards.append(outcome)
            continue
        found.missing.append(filename)
        if isinstance(outcome, FormatError):
            message = f"shard {filename} cannot be read: {outcome.cause}"
            found.problems.append(Problem("missing-shard", message, outcome.remedy))
        else:
            absent.append(filename)
    if absent:
        message = f"missing {len(absent)} of {found.count} shards: {listing(absent)}"
        remedy = "Put every shard in the same folder."
        found.problems.append(Problem("missing-shard", message, remedy))
    found.problems += _mismatches(found)
    return found


def _lone_shard(source: Source, header: Header, count: int) -> ShardSet:
    number = _number(header)
    if count > MAX_SHARDS:
        message = f"split.count claims {count:,} shards; the limit is {MAX_SHARDS:,}"
        problem = Problem("shard-mismatch", message, _SAME_RUN)
    else:
        problem = Problem(
            "missing-shard",
            f"this is shard {number + 1} of {count}, and its name does not lead to the others",
            f"Keep the shards together, with names like {shard_name('NAME', number, count)}.",
        )
    return ShardSet([Shard(number, source, header)], count, problems=[problem])


def _read_all(given: Shard, names: list[str]) -> list[Shard | MissingSourceError | FormatError]:
    def read(number: int) -> Shard | MissingSourceError | FormatError:
        if number == given.number:
            return given
        try:
            source = given.source.sibling(names[number])
            return Shard(number, source, read_header(source))
        except (MissingSourceError, FormatError) as error:
            return error

    if not given.source.remote:
        return [read(number) for number in range(len(names))]
    from ggufscope.sources.threads import REMOTE_THREADS, thread_map

    return list(thread_map(read, range(len(names)), REMOTE_THREADS))


def _mismatches(found: ShardSet) -> Iterator[Problem]:
    """What llama.cpp verifies: each shard's number, and the first shard's two totals."""
    first = found.shards[0]
    expected = [(shard, Keys.Split.LLM_KV_SPLIT_NO, shard.number) for shard in found.shards]
    expected.append((first, Keys.Split.LLM_KV_SPLIT_COUNT, found.count))
    if not found.missing:
        total = sum(len(shard.header.tensors) for shard in found.shards)
        expected.append((first, Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT, total))
    cases = [
        f"{key} in {shard.source.filename} is {'absent' if value is None else value}, "
        f"expected {wanted}"
        for shard, key, wanted in expected
        if (value := _integer(shard.header, key)) != wanted
    ]
    if cases:
        yield Problem("shard-mismatch", listing(cases, 3), _SAME_RUN)


def _number(header: Header) -> int:
    return _integer(header, Keys.Split.LLM_KV_SPLIT_NO) or 0


def _integer(header: Header, key: str) -> int | None:
    stored = header.field(key)
    return stored.value if stored and isinstance(stored.value, int) else None
