"""What a large tokenizer adds to `diff` against a checkpoint."""

import json
import tempfile
from pathlib import Path

from tests.benchmarks.inputs import vocabulary
from tests.benchmarks.measure import THREADS, Row, compare, verdict
from tests.support.running import command_line
from tests.support.tokenized import NORMAL, byte_pairs, piece_model, sentencepiece

TOKENS = 262_144
MERGES = 514_906
"""As many as Gemma 3 has."""


def enlarged(pair):
    """With both tokenizer.json and, for SentencePiece, tokenizer.model, laid out as published."""
    keys, model = pair.keys, pair.tokenizer["model"]
    mark = "▁" if "scores" in keys else "Ġ"
    more = [mark + text for text in vocabulary(TOKENS - len(keys["tokens"]))]
    merges = [[text[:cut], text[cut:]] for cut in (1, 2) for text in more][:MERGES]
    model["vocab"] |= {text: number for number, text in enumerate(more, len(keys["tokens"]))}
    model["merges"] = merges
    keys["tokens"] += more
    keys["token_type"] += [NORMAL] * len(more)
    pair.files["config.json"]["vocab_size"] = TOKENS
    pair.files["tokenizer.json"] = json.dumps(pair.tokenizer, indent=2, ensure_ascii=False)
    if "scores" in keys:
        keys["scores"] = [-float(number) for number in range(TOKENS)]
        parts = (keys[name] for name in ("tokens", "scores", "token_type"))
        pair.files["tokenizer.model"] = piece_model(*parts, unigram=False)
    else:
        keys["merges"] = [*map(" ".join, merges)]
    return pair


def rows(inputs):
    for title, make in ("byte pairs", byte_pairs), ("SentencePiece", sentencepiece):
        with tempfile.TemporaryDirectory() as temporary:
            commands = {}
            for name, pair in ("small", make()), ("large", enlarged(make())):
                (folder := Path(temporary, name)).mkdir()
                commands[name] = command_line("diff", *pair.write(folder), "--threads", THREADS)
            small, large = compare(commands, 3).values()
        what = f"`diff` against a checkpoint, {TOKENS:,} tokens, {title}"
        for ours, theirs, unit, most in (
            (large.cpu_seconds, small.cpu_seconds, "CPU s", 3),
            (large.mebibytes, small.mebibytes, "MiB", 400),
        ):
            limit = verdict(f"adds < {most} {unit}", ours - theirs < most)
            yield Row(what, ours, "300 tokens", theirs, unit, (THREADS, THREADS), limit=limit)
