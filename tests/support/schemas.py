"""The published JSON Schemas."""

import json
from functools import cache
from pathlib import Path

import jsonschema

ROOT = Path(__file__).parents[2]


@cache
def _validator(command):
    schema = json.loads((ROOT / "docs/schemas" / f"{command}.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def parse_report(command, text):
    """A command's JSON output, which must be strict and agree with its schema."""
    report = json.loads(text, parse_constant=_refuse)
    _validator(command).validate(report)
    return report
