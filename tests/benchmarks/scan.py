"""The data scan of `check` against `cat`, on real shapes in the page cache."""

from tests.benchmarks.measure import THREADS, Job, Row, compare, warm
from tests.support.running import command_line

MODELS = {"Q4_K_M": "Q4_K_M", "F16": "F16", "small": "SmolLM2's blocks"}


def rows(inputs):
    for name, title in MODELS.items():
        warm(path := inputs[name])
        # These files have no keys, so they fail.
        check = command_line("check", path, "--no-config", "--threads", THREADS)
        jobs = {"cat": ["cat", path], "all": Job(check, (1,))}
        costs = compare(jobs | {"header": Job([*check, "--no-data"], (1,))}, 5)
        cat, whole, header = (cost.seconds for cost in costs.values())
        what = f"{title}, {path.stat().st_size / 1e9:.1f} GB"
        yield Row(f"the scan of {what}", whole - header, "`cat`", cat, "s", (THREADS, 1), 2)
        yield Row(f"all of `check` on {what}", whole, "`cat`", cat, "s", (THREADS, 1))
