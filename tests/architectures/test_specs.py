"""How records are found, and that gguf's architectures all have one."""

import pkgutil
import subprocess
import sys
from collections import Counter
from importlib import import_module

import gguf

from ggufscope.architectures import all_specs, families, spec_for
from ggufscope.architectures.other_runtimes import OTHER_ARCHITECTURES


def test_only_known_names_have_a_record():
    assert spec_for("gpt-oss").name == "gpt-oss"
    assert spec_for("gpt-5") is spec_for(None) is None


def test_no_name_has_two_records():
    modules = (f"{families.__name__}.{m.name}" for m in pkgutil.iter_modules(families.__path__))
    names = Counter(spec.name for module in modules for spec in import_module(module).SPECS)
    assert [name for name, count in names.items() if count > 1 or name in OTHER_ARCHITECTURES] == []


def test_every_architecture_of_the_gguf_package_has_one():
    assert set(gguf.MODEL_ARCH_NAMES.values()) - set(all_specs()) == {"clip"}


def test_dump_loads_no_record():
    script = """
import sys
from ggufscope.cli.main import main
sys.argv[1:] = ["dump", "fixtures/tiny-llama-F16.gguf"]
try:
    main()
finally:
    print([name for name in sys.modules if ".families." in name], file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "[]\n")
