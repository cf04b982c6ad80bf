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
        llama.require(PROGRAM)
        text = text or PROSE
        (ids,) = Runner(llama, reference.path, scratch).tokenize([text], None)
        self._baseline = Baseline(llama, scratch, text, len(ids), reference.context)
        if not self._baseline.long_enough:
            cause = f"it needs a text of about 260 tokens or more, and this has {len(ids)}"
            raise UsageError(cause, remedy="Give a longer --text.")
        self._baseline.save(reference.path, len(reference.vocabulary.tokens))

    def measure(self, quant: Runnable) -> Divergence:
        return self._baseline.measure(quant.path)
