"""Measures a quant against its reference with llama-perplexity."""

import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ggufscope.errors import UsageError
from ggufscope.llamacpp.programs import LlamaCpp, RunError
from ggufscope.text import byte_size, encode

PROGRAM = "llama-perplexity"
CONTEXT = 512
"""llama-perplexity's default, which published figures use."""
_LEAST_CONTEXT = 128
"""It prints no statistics for under 100 scored tokens, and scores half of each of two chunks."""
_TRIES = 5
"""It logs from a thread, and a tiny model can exit before that has written the figures."""


@dataclass(frozen=True, slots=True)
class Divergence:
    kl_divergence: float
    top_token_agreement: float
    context: int
    chunks: int


class Baseline:
    """The reference's logits on a text, saved once for any number of quants."""

    def __init__(self, llama: LlamaCpp, scratch: Path, text: str, tokens: int, most: int) -> None:
        """`tokens` is the text's length, and `most` the longest context that the model takes."""
        self._llama, self._file, self._text = llama, scratch / "base.kld", scratch / "kld.txt"
        self.context = min(CONTEXT, most, tokens // 2)
        self.chunks = tokens // max(self.context, 1)
        self._text.write_bytes(encode(text))

    @property
    def long_enough(self) -> bool:
        return self.context >= _LEAST_CONTEXT

    def save(self, reference: Path, vocabulary: int) -> None:
        size = self.chunks * self.context * vocabulary  # two bytes each, for half of the tokens
        if size > shutil.disk_usage(self._file.parent).free:
            cause = (
                f"the logits of this text take {byte_size(size)}, which the disk has no room for"
            )
            raise UsageError(cause, remedy="Give a shorter --text, or set TMPDIR to a larger disk.")
        self._run(reference)

    def measure(self, model: Path) -> Divergence:
        for _ in range(_TRIES):
            log = self._run(model, "--kl-divergence")
            if "Same top p:" in log or "inconsistent" in log:
                break
        mean = re.search(r"Mean +KLD: +(-?(?:[\d.]+|nan|inf))", log)
        same = re.search(r"Same top p: +([\d.]+)", log)
        if not (mean and same):
            remedy = "The two models must have the same vocabulary."
            raise RunError(f"{PROGRAM} gave no KL divergence", source=str(model), remedy=remedy)
        divergence = math.inf if "n" in mean[1] else max(0.0, float(mean[1]))
        return Divergence(divergence, round(float(same[1]) / 100, 5), self.context, self.chunks)

    def _run(self, model: Path, *flags: str) -> str:
        common = (
            "-f",
            self._text,
            "--no-escape",
            "-c",
            self.context,
            "--kl-divergence-base",
            self._file,
        )
        return self._llama.run(PROGRAM, model, *common, *self._llama.thread_flags, *flags)
