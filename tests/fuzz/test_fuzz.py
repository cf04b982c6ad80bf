import subprocess
import sys

from tests.support.schemas import ROOT


def test_a_slice_of_the_fuzz():
    command = [sys.executable, "-m", "tests.fuzz.run", "250"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith("250 passed, 0 failed\n"), done.stdout + done.stderr
    for outcome in ("header      exit 0", "checkpoint  exit 2", "manifest    exit 2"):
        assert outcome in done.stdout
