"""The KL divergence of quants from their reference, as llama-perplexity gives it."""

from pathlib import Path

from ggufscope.compare.run.plan import Runnable
from ggufscope.compare.run.texts import PROSE
from ggufscope.errors import UsageError
from ggufscope.llamacpp.inference import Runner
from ggufscope.llamacpp.perplexity import PROGRAM, Baseline, Divergence
from ggufscope.llamacpp.programs import LlamaCpp


class Divergences:
    """Runs the reference once, and then any number of quants against it."""

    def __init__(
        self, reference: Runnable, llama: LlamaCpp, scratch: Path, text: str | None
    ) -> None:
        if not reference.causal:
            cause = "a KL divergence is measured only for a model that predicts the next token"
            raise UsageError(cause, source=reference.model.source.name, remedy="Leave out --run.")
        llama.require(PROGRAM)
        text = text or PROSE
        # llama-perplexity drops a last line break, and does not parse special tokens.
        runner = Runner(llama, reference.path, scratch)
        ids = reference.with_added(runner.tokenize_plain(text.removesuffix("\n")))
        self.baseline = Baseline(llama, scratch, text, len(ids), reference.context)
        if not self.baseline.long_enough:
            cause = f"it needs a text of about 260 tokens or more, and this has {len(ids)}"
            raise UsageError(cause, remedy="Give a longer --text.")
        self.baseline.save(reference.path, len(reference.vocabulary.tokens))

    def measure(self, quant: Runnable) -> Divergence:
        return self.baseline.measure(quant.path)
