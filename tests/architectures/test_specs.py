"""How records are found, and that gguf's architectures all have one."""

import pkgutil
import re
import subprocess
import sys
from importlib import import_module

import gguf
import pytest

from ggufscope.architectures import all_specs, families, spec_for
from ggufscope.architectures.index import MODULES
from ggufscope.architectures.other_runtimes import OTHER_ARCHITECTURES
from tests.loader.sample import sample_files

# Models that their maker renamed.
OTHER_NAMES = {"command-r": "cohere", "hy_v3": "hunyuan", "hy_v4": "hunyuan"}


def test_only_known_names_have_a_record():
    assert spec_for("gpt-oss").name == "gpt-oss"
    assert spec_for("gpt-5") is spec_for(None) is None


def test_the_index_lists_each_record_once_under_its_module():
    modules = [module.name for module in pkgutil.iter_modules(families.__path__)]
    found = [
        (spec.name, module)
        for module in modules
        for spec in import_module(f"{families.__name__}.{module}").SPECS
    ]
    assert sorted(found) == sorted(MODULES.items())
    assert not MODULES.keys() & OTHER_ARCHITECTURES.keys()


def test_the_name_of_an_architecture_leads_to_its_module():
    """To a family whose name, less its version, it contains; otherwise to its first letter."""
    modules = set(MODULES.values())
    by_letter = {module for module in modules if re.fullmatch("._to_.", module)}

    def expected(name):
        named = {
            module for module in modules - by_letter if re.sub(r"(?<=..)\d+$", "", module) in name
        }
        return named or {module for module in by_letter if module[0] <= name[0] <= module[-1]}

    elsewhere = {n: module for n, module in MODULES.items() if module not in expected(n)}
    assert elsewhere == OTHER_NAMES


def test_samples_are_filed_like_their_records():
    filed = {(s.architecture, module) for module, found in sample_files().items() for s in found}
    assert filed <= MODULES.items()


def test_every_architecture_of_the_gguf_package_has_one():
    assert set(gguf.MODEL_ARCH_NAMES.values()) - set(all_specs()) == {"clip"}


def families_loaded_by(statement):
    script = f"""
import sys
try:
    {statement}
finally:
    loaded = (name for name in sys.modules if ".families." in name or ".converting" in name)
    print(*(name.rpartition(".")[2] for name in loaded), file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_dump_loads_no_record_and_no_conversion():
    arguments = ["dump", "fixtures/tiny-llama-F16.gguf"]
    statement = f"from ggufscope.cli.main import main; sys.argv[1:] = {arguments}; main()"
    assert families_loaded_by(statement) == set()


@pytest.mark.parametrize(("name", "modules"), [("qwen3moe", {"qwen"}), ("lama", set())])
def test_a_lookup_loads_only_the_module_of_that_name(name, modules):
    statement = f"from ggufscope.architectures import spec_for; spec_for({name!r})"
    assert families_loaded_by(statement) & set(MODULES.values()) == modules
