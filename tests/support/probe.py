"""Asks the real llama.cpp which RoPE arguments it uses, and how large a cache it makes."""

import re
from dataclasses import dataclass

from tests.support.llama import ask

_INTEGERS = ("n_dims", "mode", "n_ctx_orig")
_REALS = ("freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow")


@dataclass(frozen=True)
class Seen:
    ok: bool
    log: str

    def marked(self, mark):
        return [line.split()[1:] for line in self.log.splitlines() if line.startswith(f"@{mark} ")]

    @property
    def ropes(self):
        """By layer: the arguments of its last ROPE node."""
        return {
            int(layer): dict(zip(_INTEGERS, map(int, numbers[:3]), strict=True))
            | dict(zip(_REALS, map(float, numbers[3:9]), strict=True))
            | {"sections": [*map(int, numbers[9:])], "factors": None if name == "-" else name}
            for layer, name, *numbers in self.marked("rope")
        }

    @property
    def caches(self):
        """(MiB as logged, cells, layers) of each cache that holds something, smallest first."""
        found = re.findall(r"size = *([0-9.]+) MiB \( *(\d+) cells, *(\d+) layers", self.log)
        return sorted((float(size), int(cells), int(n)) for size, cells, n in found if int(n))


def probe(path, *, context=0, cache_type="f16", sequences=1, run=True):
    """`context` is llama.cpp's -c: for all sequences together, and 0 for the model's own."""
    status, log = ask("llama_probe.c", path, context, cache_type, sequences, int(run))
    return Seen(status == 0, log)
