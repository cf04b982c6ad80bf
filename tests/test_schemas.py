"""Every JSON field is documented, and the published schemas still let later releases add some."""

import json

import jsonschema
import pytest

from tests.support.running import cli
from tests.support.schemas import ROOT, parse_report

F16, Q4_0, BROKEN = (
    ROOT / f"fixtures/{name}.gguf" for name in ("tiny-llama-F16", "tiny-llama-Q4_0", "broken-llama")
)
ARGUMENTS = {
    "card": [F16, Q4_0, "--reference", F16],
    "check": [F16, Q4_0, BROKEN, "--no-data"],
    "diff": [Q4_0, F16, "--values"],
    "dump": [Q4_0],
    "fix": [BROKEN, "--set", "general.name=New"],
    "get": [F16, "general.name"],
    "ls": [F16],
    "memory": [F16, "--vram", "1GiB"],
    "overview": [Q4_0],
    "recipe": [Q4_0],
    "rope": [F16],
    "rules": [],
    "stats": [Q4_0],
    "template": [F16],
    "tensor": [Q4_0, "blk.0.attn_q.weight"],
}


def first_objects(value):
    """The report itself, and the first record of each list in it, at any depth."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else ():
        if isinstance(item, list):
            yield from first_objects(item[0] if item else None)


@pytest.mark.parametrize("command", ARGUMENTS)
def test_an_undocumented_field_fails_the_tests_but_not_the_published_schema(command):
    report = cli(command, *ARGUMENTS[command], "--json").json
    published = json.loads((ROOT / f"docs/schemas/{command}.schema.json").read_bytes())
    for record in list(first_objects(report)):
        record["undocumented"] = 1
        jsonschema.Draft202012Validator(published).validate(report)
        with pytest.raises(jsonschema.ValidationError, match="undocumented"):
            parse_report(command, json.dumps(report))
        del record["undocumented"]
