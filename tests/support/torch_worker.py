"""Keeps torch loaded in one process, for tests that run many checkpoints.

Importing torch and transformers takes seconds, and running a tiny model far less.
"""

import json
import subprocess
from contextlib import contextmanager

from ggufscope.compare.run import torch_script
from ggufscope.llamacpp.programs import RunError

LOOP = """
import json, os, runpy, sys
script = runpy.run_path(sys.argv[1])
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in sys.stdin:
    try:
        answer = script["serve"](json.loads(line))
    except Exception as error:
        answer = script["explain"](error)
    print(json.dumps(answer), file=answers, flush=True)
"""


@contextmanager
def torch_worker(python):
    """Yields a function to give as `RunOptions.serve`."""
    command = [python, "-c", LOOP, torch_script.__file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as process:

        def serve(request):
            print(json.dumps(request), file=process.stdin, flush=True)
            if failure := json.loads(process.stdout.readline()):
                raise RunError(failure[0], remedy=failure[1])

        try:
            yield serve
        finally:
            process.kill()
