"""Finds where llama.cpp will not compute with the tensors that a faithful conversion holds.

The converter copies whatever the checkpoint has, such as biases that the architecture lacks.
"""

import re
from collections.abc import Iterator

from ggufscope.architectures import keys
from ggufscope.architectures.formula import VOCABULARY
from ggufscope.compare.metadata.items import DiffItem, setting_item
from ggufscope.model.hyperparameters import Hyperparameters
from ggufscope.model.layout import ExpectedTensor, lay_out
from ggufscope.text import listing, shorten


def compare_with_loader(hparams: Hyperparameters, unused: re.Pattern[str]) -> Iterator[DiffItem]:
    """`unused` matches the tensors that transformers passes over too."""
    model, layout = hparams.model, lay_out(hparams)
    extra = [
        shorten(tensor.name) for tensor in model.tensors if tensor.name not in layout.accounted
    ]
    tokens = hparams.evaluate(VOCABULARY)
    by_token = (each for each in layout.fitting if each.entry.dims[-1] is VOCABULARY)
    resized = [
        each for each in by_token if each.found and tokens not in (None, each.found.dims[-1])
    ]
    faults = {
        "has no place for": extra,
        "needs": [each.name for each in layout.missing],
        "needs another shape for": [each.name for each in (*layout.misshapen, *resized)],
    }
    causes = [f"it {verb} {listing(names, 2)}" for verb, names in faults.items() if names]
    if cause := next(iter(causes), None) or _broken_constraint(hparams):
        message = f"llama.cpp cannot run this as {model.architecture}: {cause}"
        yield setting_item("loader", "differs", f"{message}. `ggufscope check` says more")
    skipped = [
        each.name
        for each in layout.fitting
        if each.evaluate(each.entry.computed, hparams) is False
        and not (unused.fullmatch(each.name) or _is_spare(each, hparams))
    ]
    if skipped and not cause:
        message = f"llama.cpp loads {listing(skipped, 2)}, and never computes with that"
        yield setting_item("loader", "differs", message)


def _is_spare(tensor: ExpectedTensor, hparams: Hyperparameters) -> bool:
    """Whether the model's output does not depend on a tensor that llama.cpp passes over.

    A classifier waits for --pooling rank, and a prediction block for speculative decoding. A block
    that reads an earlier one's cache needs no keys or values of its own.
    """
    borrows = hparams.spec and tensor.evaluate(hparams.spec.cache.borrows, hparams)
    if borrows and tensor.entry.name.startswith(("attn_k", "attn_v")):
        return True
    return tensor.name.startswith("cls.") or bool(tensor.evaluate(keys.IS_NEXTN_LAYER, hparams))


def _broken_constraint(hparams: Hyperparameters) -> str | None:
    for constraint in hparams.spec.constraints if hparams.spec else ():
        layers = hparams.layers or () if hparams.varies(constraint.met) else (0,)
        if not constraint.advisory and any(
            hparams.evaluate(constraint.met, n, "blk") is False for n in layers
        ):
            return constraint.demand
    return None
