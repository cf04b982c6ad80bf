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
    return jsonschema.Draft202012Validator(_closed(schema))


def _closed(schema, part=False):
    """Refuse fields that the schema does not name. As published, it lets later releases add some.

    A `part` is combined with other schemas, so it is closed where it is used.
    """
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", "patternProperties", "$defs"):
            closed[keyword] = {n: _closed(s, keyword == "$defs") for n, s in value.items()}
        elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
            closed[keyword] = [_closed(s, keyword != "prefixItems") for s in value]
        elif keyword in ("items", "additionalProperties", "then", "else"):
            closed[keyword] = _closed(value, keyword in ("then", "else"))
    if not part and schema.keys() & {"properties", "$ref", "allOf", "anyOf", "oneOf"}:
        closed.setdefault("unevaluatedProperties", False)
    return closed


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def parse_report(command, text):
    """A command's JSON output, which must be strict and agree with its schema."""
    report = json.loads(text, parse_constant=_refuse)
    _validator(command).validate(report)
    return report
