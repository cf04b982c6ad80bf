"""The JSON of `rope`."""

from collections.abc import Sequence
from typing import Any

from ggufscope.analysis.rope.explanation import Rope, RotatingBlocks
from ggufscope.analysis.rope.pairs import pairs
from ggufscope.analysis.rope.rotation import MODE_IDS, Floats, on_all_axes

_ARGUMENTS = (
    *("mode", "n_dims", "n_ctx_orig", "freq_base", "freq_scale", "ext_factor", "attn_factor"),
    *("beta_fast", "beta_slow", "sections", "freq_factors", "xpos_base"),
)


def rope_json(report: Rope) -> dict[str, Any]:
    return {
        "source": report.source,
        "architecture": report.architecture,
        "encoding": report.kind,
        "explanation": report.explanation or None,
        "context": report.context,
        **_group(report.full),
        "sliding": report.sliding and _group(report.sliding),
        "unrotated_layers": report.unrotated,
        "rotates_last": report.rotates_last,
        "softmax_factor": report.softmax_factor,
        "ignored": report.ignored,
        "obstacles": report.obstacles,
        "problems": report.problems,
    }


def rotated_json(
    report: Rope, positions: Sequence[Sequence[int]], rotated: Floats
) -> dict[str, Any]:
    sectioned = report.full and report.full.arguments["sections"].value
    places = [on_all_axes(position) if sectioned else position[0] for position in positions]
    return rope_json(report) | {"positions": places, "rotated": rotated}


def _group(group: RotatingBlocks | None) -> dict[str, Any]:
    arguments = group.arguments if group else {}
    values = {name: arguments[name].value if name in arguments else None for name in _ARGUMENTS}
    rotation = group.rotation if group else None
    rows = pairs(rotation) if rotation else []
    return {
        **values,
        "xpos_down": "xpos_down" in arguments,
        "mode_id": MODE_IDS.get(values["mode"] or ""),
        "function": group and group.function,
        "origins": {
            name: {"origin": a.origin, "source": a.source} for name, a in arguments.items()
        },
        "layers": group and group.layers,
        "head_size": group and group.head_size,
        "factor_tensor": group and group.factor_tensor,
        "correction_dims": rotation and rotation.correction_dims(),
        "magnitude": rotation and rotation.magnitude(),
        "frequencies": [pair.frequency for pair in rows],
        "pairs": [{"wavelength": p.wavelength, "scaling": p.scaling, "axis": p.axis} for p in rows],
    }
