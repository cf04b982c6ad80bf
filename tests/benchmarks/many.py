"""60,000 tensors, and the most rows that `tensor` writes, against `dump` of the same file."""

from ggufscope.describe.tensor import MAX_CHOSEN_VALUES
from tests.benchmarks.measure import THREADS, Job, Row, compare, warm
from tests.support.running import command_line

EMBEDDING_WIDTH = 1536


def rows(inputs):
    many, others, quant = inputs["many"], inputs["others"], inputs["Q4_K_M"]
    chosen = ["token_embd.weight", "--rows", f"0:{MAX_CHOSEN_VALUES // EMBEDDING_WIDTH}"]
    warm(many, others)
    for what, (command, path, *rest), status in (
        ("`diff --html`, 60,000 tensors", ["diff", many, others, "--values", "--html"], 1),
        ("`check`, 60,000 tensors", ["check", many, "--no-config"], 1),
        ("`stats`, 60,000 tensors", ["stats", many], 0),
        ("`tensor --rows --json`, 16.8 M values", ["tensor", quant, *chosen, "--json"], 0),
    ):
        job = Job(command_line(command, path, *rest, "--threads", THREADS), (status,))
        ours, dump = compare({"ours": job, "dump": command_line("dump", path)}, 1).values()
        yield Row(what, ours.cpu_seconds, "`dump`", dump.cpu_seconds, "CPU s", (THREADS, 1))
        yield Row(what, ours.mebibytes, "`dump`", dump.mebibytes, "MiB", (THREADS, 1))
