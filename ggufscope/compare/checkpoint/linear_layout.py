"""GPT-2 state dicts that hold Linear layers, as nanoGPT's do, where transformers has Conv1D."""

import re
from collections.abc import Mapping

from ggufscope.architectures.conversion import Conversion, Rewrite, Transpose
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.compare.tensors.transforms import can_transpose, transposed

_FUSED_QKV = ".c_attn.weight"


def as_conv1d(sources: Mapping[str, TensorRef], conversion: Conversion) -> Mapping[str, TensorRef]:
    """Return the tensors in the layout that the converter expects to transpose.

    The checkpoint's fused QKV matrices tell the layout of all, the square ones too: Linear has
    three times as many rows as columns, and Conv1D the reverse.
    """
    patterns = [
        rewrite.pattern
        for rewrite in conversion.all(Rewrite)
        if re.search(rewrite.pattern, _FUSED_QKV)
        and any(isinstance(step, Transpose) for _, steps in rewrite.outputs for step in steps)
    ]
    fused = [ref.shape for name, ref in sources.items() if name.endswith(_FUSED_QKV)]
    if not (patterns and fused and all(len(s) == 2 and s[0] == 3 * s[1] for s in fused)):
        return sources
    return {
        name: ref.after("from a Linear layer", transposed(ref.values))
        if re.search(patterns[0], name) and ref.values and can_transpose(ref.values)
        else ref
        for name, ref in sources.items()
    }
