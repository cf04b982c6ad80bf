"""The fields of transformers' config classes, with their defaults.

`python -m tests.configs classes` writes the table from the installed transformers.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

Fields = Mapping[str, Any]
"""A default of None means "off", or a value that is worked out from others."""


@cache
def _classes() -> list[dict[str, Any]]:
    table: list[dict[str, Any]] = json.loads(
        files(__package__).joinpath("config_classes.json").read_bytes()
    )
    return table


def fields_of_type(model_type: object) -> Fields:
    """Return the fields of the class with this `model_type`; none if it is not known."""
    return next((each["fields"] for each in _classes() if model_type in each["model_types"]), {})


def fields_of_architecture(name: str | None) -> Fields:
    """Return the fields of every class that converts to this architecture. The first one's win."""
    classes = [each["fields"] for each in _classes() if name in each["architectures"]]
    return {field: value for fields in reversed(classes) for field, value in fields.items()}
