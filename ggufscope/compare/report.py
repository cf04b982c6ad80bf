"""The report of `diff`: the verdict, what differs, a count of the rest, and the remedy."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from ggufscope.compare.differences import difference_blocks, item_text
from ggufscope.compare.metadata.items import DiffItem, Verdict
from ggufscope.compare.release import DiffResults
from ggufscope.compare.results import DiffResult
from ggufscope.compare.run.report import run_blocks
from ggufscope.compare.tables import (
    TONES,
    error_text,
    labels,
    status_words,
    tensor_blocks,
    verdict_text,
)
from ggufscope.model.names import MOST_LISTED, folded
from ggufscope.render.document import (
    Block,
    Bullets,
    CodeBlock,
    Column,
    Document,
    Facts,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
    number,
    spans,
)
from ggufscope.text import listing, plural

# The report of a match fits this, with a line to spare for the prompt.
_SCREEN_COLUMNS, _SCREEN_LINES = 80, 23
_FEW_MODELS = 8
_SEVERAL: dict[Verdict, str] = {"matches": "match", "differs": "differ"}
_QUANTS = {"sound": "a sound quant", "other-weights": "other weights"}

ModelBlocks = Callable[[DiffResult], Iterable[Block]]


def diff_report(result: DiffResult, full: bool, map: ModelBlocks = lambda _: ()) -> Document:
    """Build the report. Without `full`, what matches is only counted."""
    if isinstance(result, DiffResults):
        return release_blocks(result, full, details=lambda one: _model_part(one, full, map))
    blocks = [verdict_line(result), *findings(result, full)]
    if result.run and (full or result.run.verdict != "matches"):
        blocks += run_blocks(result.run, full)
    if blocks[1:]:
        blocks.append(Heading("Compared"))
    blocks.append(compared_facts(result, short=not full))
    notes = _notes(result, full)
    blocks += _note_list(_fitting(notes, blocks) if result.ok and not full else notes)
    return [*blocks, *(_everything(result) if full else ()), *map(result), *remedy(result)]


def verdict_line(result: DiffResult) -> Block:
    return Paragraph((Span("Verdict", "strong"), ": ", Span(result.summary, TONES[result.verdict])))


def findings(result: DiffResult, full: bool) -> list[Block]:
    blocks = list(difference_blocks(result, full))
    title = "Differences" if result.verdict == "differs" else "Not verified"
    return [Heading(title), *blocks] if blocks else []


def _everything(result: DiffResult) -> list[Block]:
    return [*match_blocks(result), *tensor_blocks(result)]


def match_blocks(result: DiffResult) -> Iterator[Block]:
    for title, items in (
        ("Settings", result.settings),
        ("Tokenizer and chat templates", result.tokenizer),
    ):
        if lines := [item_text(item) for item in items if item.ok]:
            yield from (Heading(f"{title} that match"), Bullets(lines))


# The remedy


def remedy(result: DiffResult) -> list[Block]:
    models = result.models if isinstance(result, DiffResults) else (result,)
    blocks: list[Block] = []
    items = [item for one in models for item in (*one.settings, *one.tokenizer)]
    # A problem, such as a missing shard, explains the tensors and has its own remedy.
    wrong = [one for one in models if one.other_weights and not one.problems]
    if wrong and result.against == "checkpoint":
        which = (
            "" if len(wrong) == len(models) else f" in {listing([one.title for one in wrong], 3)}"
        )
        advice = "See that B is the right checkpoint, and convert it again."
        blocks.append(Paragraph(f"No change of keys mends the tensors{which}. {advice}"))
    if unverified := {item.name: None for item in items if item.verdict == "not-verified"}:
        names = code(listing([*unverified], 3))
        blocks.append(Paragraph(("--ignore NAME waives what is not verified: ", names, ".")))
    if command := result.fix_command:
        differing = [key.key for one in models for key in one.unexplained_keys]
        differing += [item.name for item in items if item.verdict == "differs"]
        mended = result.fixable
        text: Text = f"This mends {plural(len(mended), 'difference')}:"
        if left := [name for name in dict.fromkeys(differing) if name not in mended]:
            count = f"{len(mended):,} of {len(mended) + len(left):,}"
            text = (f"This mends {count} differences, and leaves ", code(listing(left, 3)), ":")
        blocks += [Paragraph(text), CodeBlock(command, "sh")]
    return [Heading("What to do"), *blocks] if blocks else []


# What was compared


def compared_facts(result: DiffResult, short: bool = False) -> Facts:
    """The two sides and the counts. `short` gives a run that agrees one row."""
    rows = _sides(result)
    if result.against == "gguf":
        rows.append(("Keys", plural(len(result.keys), "difference") if result.keys else "the same"))
    if result.against != "recording":
        words = status_words(result)
        counts = Counter(found.status for found in result.tensors.values())
        tensors = ", ".join(f"{count:,} {words[status]}" for status, count in counts.items())
        rows += [("Tensors", tensors or "none"), *_values(result)]
    if result.against == "checkpoint":
        rows.append(("Settings", _counts(result.settings) or Span("not compared", "warn")))
    if result.tokenizer:
        between = result.against == "gguf"
        rows.append(
            ("Prompts", _counts(result.tokenizer)) if between else ("Tokenizer", _tokenizer(result))
        )
    if short and (run := result.run) and run.verdict == "matches":
        allowed = error_text(run.allowed_error)
        error = f"error {error_text(run.error)}, where the types explain {allowed}"
        rows.append(("Run", f"{plural(run.positions, 'token')}; {error}"))
    if result.settled:
        rows.append(("Settled", f"by the run: {listing(result.settled, 3)}"))
    if result.ignored:
        rows.append(("Ignored", listing(result.ignored, 3 if short else MOST_LISTED)))
    return Facts(rows)


def _sides(result: DiffResult) -> list[tuple[Text, Text]]:
    a, b = labels(result)
    rows: list[tuple[Text, Text]] = [(a, code(result.a)), (b, code(result.b))]
    if named := result.upstream:
        caution = ". If the model was tuned from it, the two will differ" * named.base_model
        role = "base model" if named.base_model else "source"
        rows.append(("Upstream", (f"the {role} that ", code(named.key), f" names{caution}")))
    return rows


def _counts(items: Iterable[DiffItem]) -> str:
    """Count the verdicts, as in "9 match, 1 differs"."""
    counts = Counter(item.verdict for item in items)
    return ", ".join(
        f"{count:,} {(count > 1 and _SEVERAL.get(verdict)) or verdict_text(verdict).text}"
        for verdict in TONES
        if (count := counts[verdict])
    )


def _values(result: DiffResult) -> Iterator[tuple[str, Text]]:
    if not result.values_compared:
        way = (
            "leave out --no-values"
            if result.values_waived
            else "--values downloads them, and --no-values waives that"
        )
        yield "Values", Span(f"not compared; {way}", "warn")
        return
    tensors = result.tensors.values()
    measured = sum(found.difference is not None for found in tensors)
    if measured < len(tensors):
        yield "Values", f"compared in {measured:,} of {plural(len(tensors), 'tensor')}"
    if (name := result.worst_tensor) and (worst := result.tensors[name].difference):
        whole = f"{error_text(result.relative_error)} over all of them; worst is "
        most = error_text(worst.relative_error)
        tiny = most.startswith("<")
        yield "Error", f"{most} in every tensor" if tiny else (whole, code(name), f", at {most}")
    # A type's bound does not show where a quant came from, so say how many had a test that does.
    counts = Counter(str(found.test) for found in tensors)
    tests = [f"{counts[t]:,} by the {t} test" for t in ("order", "codebook") if counts[t]]
    for reason, count in Counter(found.fallback for found in tensors if found.fallback).items():
        tests.append(f"{count:,} only by the type's bound, as {reason}")
    if tests:
        yield "Quants", "judged " + "; ".join(tests)


def _tokenizer(result: DiffResult) -> Text:
    counts = _counts(result.tokenizer)
    if result.tokens_compared:
        return counts
    return (Span("tokens not compared", "warn"), f"; of the rest, {counts}" if counts else "")


# Notes


def note_blocks(result: DiffResult) -> list[Block]:
    return _note_list(_notes(result, full=True))


def _note_list(notes: Sequence[Text]) -> list[Block]:
    return [Heading("Notes"), Bullets(notes)] if notes else []


def _fitting(notes: list[Text], above: Sequence[Block]) -> list[Text]:
    """Keep the notes that fit the screen under those blocks, and count the rest."""
    room = _SCREEN_LINES - sum(_block_height(block) + 1 for block in above) - 1  # the heading
    if sum(_height(note, 2) for note in notes) <= room or not notes:
        return notes
    kept = []
    for note in notes:
        if (lines := _height(note, 2)) < room:
            kept.append(note)
            room -= lines
    rest = plural(len(notes) - len(kept), "more note" if kept else "note")
    return [*kept, Span(f"--full shows {rest}.", "dim")]


def _notes(result: DiffResult, full: bool) -> list[Text]:
    notes: list[Text] = [*result.notes]
    if full:
        notes += [f"Other ids for {limit.name}: {limit.message}." for limit in result.limits]
    elif (run := result.run) and run.verdict == "matches":
        notes += [text for b in run_blocks(run, full) if isinstance(b, Bullets) for text in b.items]
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in result.dropped.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        if full or not names[1:]:
            verb = "are" if names[1:] else "is"
            notes.append((code(folded(names)), f" {verb} not needed: {reason}."))
        elif f"{len(names):,} " in reason:  # it has the count
            notes.append(f"Not needed: {reason}.")
        else:
            notes.append(f"{len(names):,} source tensors are not needed: {reason}.")
    return notes


def _plain(text: Text) -> str:
    return "".join(span.text for span in spans(text))


def _block_height(block: Block) -> int:
    if isinstance(block, Facts):
        margin = max(len(_plain(label)) for label, _ in block.rows) + 2
        return sum(_height(text, margin) for _, text in block.rows)
    if isinstance(block, Table):
        return 1 + sum(_height("  ".join(map(_plain, row))) for row in block.rows)
    return _height(block.text) if isinstance(block, Paragraph) else 1


def _height(text: Text, margin: int = 0) -> int:
    return len(textwrap.wrap(_plain(text), _SCREEN_COLUMNS - margin, break_on_hyphens=False))


# A release


def release_blocks(
    result: DiffResults, full: bool, details: ModelBlocks = lambda _: (), linked: bool = False
) -> list[Block]:
    """A row for each model, and each difference once, under the models that have it.

    With `linked`, a row links to the anchor `model_N`.
    """
    blocks = [verdict_line(result), *_model_table(result, full, linked)]
    if result.errors:
        blocks += [Heading("Could not be compared"), Bullets([*result.errors.values()])]
    notes: list[Text] = []
    for names, part in result.groups:
        whose = _whose(result, names)
        if found := list(difference_blocks(part, full)):
            blocks += [Heading(f"In {whose}"), *found]
        prefix = "" if len(names) == len(result.models) else f"In {whose}: "
        notes += [(prefix, *spans(note)) for note in _notes(part, full)]
    rows = _sides(result)
    if result.passed_over:
        others = [f"{result.short_name(n)} ({why})" for n, why in result.passed_over.items()]
        rows.append(("Passed over", listing(others, len(others) if full else 5)))
    if result.ignored:
        rows.append(("Ignored", listing(result.ignored)))
    blocks += [] if result.ok else [Heading("Compared")]
    blocks.append(Facts(rows))
    if not linked:  # a page has them with each model
        blocks += _note_list(_fitting(notes, blocks) if result.ok and not full else notes)
    for one in result.models:
        if own := list(details(one)):
            blocks += [Heading(code(result.short_name(one.a)), 1), *own]
    return [*blocks, *remedy(result)]


def _model_part(result: DiffResult, full: bool, map: ModelBlocks) -> Iterator[Block]:
    if result.run and (full or result.run.verdict != "matches"):
        yield from run_blocks(result.run, full)
    if full:
        yield from (compared_facts(result), *_everything(result))
    yield from map(result)


def _whose(result: DiffResults, names: Sequence[str]) -> str:
    if len(names) == len(result.models) > 1:
        return "both models" if len(names) == 2 else f"all {len(names):,} models"
    return listing([*map(result.short_name, names)], len(names))


def _model_table(result: DiffResults, full: bool, linked: bool) -> list[Block]:
    """Of many models, those that match wait for `full`."""
    every = full or len(result.models) <= _FEW_MODELS
    rows: list[list[Text]] = []
    for position, one in enumerate(result.models):
        if every or not one.ok:
            link = f"model_{position}" if linked else None
            name = Span(result.short_name(one.a), code=True, link=link)
            error = number(error_text(one.relative_error), one.relative_error)
            how = _QUANTS.get(one.quant or "")
            rows.append([name, error, (verdict_text(one.verdict), f": {how}" if how else "")])
    failed = Span("not compared", "bad")
    rows += [[code(result.short_name(name)), "-", failed] for name in result.errors]
    columns = [Column("Model"), Column("Error", right=True), Column("Verdict", main=True)]
    return [Table(columns, rows)] if rows else []
