"""Makes settings from `ggufscope.toml` or `pyproject.toml`, and from flags or keywords."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ggufscope.checks.expectations import expectations
from ggufscope.checks.llama_cpp import find_program
from ggufscope.checks.rule import chosen_rules
from ggufscope.checks.settings import Override, Settings, rules_and_items, split_names
from ggufscope.errors import UsageError
from ggufscope.sizes import parse_size
from ggufscope.sources.checksums import read_checksums
from ggufscope.text import nearest

_OWN, _SHARED = "ggufscope.toml", "pyproject.toml"
_Name = str | os.PathLike[str]
_Typed = tuple[tuple[type, ...], str]
"""A setting's types, and how to write one."""
_SETTINGS: dict[str, _Typed] = {
    "strict": ((bool,), "true"),
    "data": ((bool,), "false"),
    "select": ((list, str), '["non-finite"]'),
    "ignore": ((list, str), '["chat-template"]'),
    "expect": ((dict, list), '{ "general.architecture" = "llama" }'),
    "max-size": ((str, int), '"4GiB"'),
    "require-complete": ((bool,), "true"),
    "render": ((bool,), "false"),
    "exclude": ((list, str), '["*-draft.gguf"]'),
    "baseline": ((str,), '"baseline.json"'),
    "overrides": ((list,), '[{ files = "mmproj-*", ignore = ["projector"] }]'),
}
_IN_OVERRIDE: dict[str, _Typed] = {
    "files": ((list, str), '"*-IQ1_*.gguf"'),
    "ignore": _SETTINGS["ignore"],
    "expect": _SETTINGS["expect"],
}


def with_options(
    stored: Settings,
    *,
    strict: bool | None,
    data: bool | None,
    select: Iterable[str],
    ignore: Iterable[str],
    expect: Mapping[str, object] | Iterable[str],
    max_size: int | str | None,
    require_complete: bool | None,
    render: bool | None,
    exclude: Iterable[str],
    baseline: _Name | None,
    base: _Name | None,
    reference: _Name | None,
    checksums: _Name | None,
    llama_cpp: _Name | None,
) -> Settings:
    """Lay the command's flags, or the library's keywords, over a settings file's values."""
    selected = split_names(select)
    still_ignored = tuple(name for name in stored.ignore if name not in selected)
    stored = replace(stored, ignore=still_ignored).ignoring(split_names(ignore))
    return replace(
        stored,
        strict=stored.strict if strict is None else strict,
        data=stored.data if data is None else data,
        select=selected or stored.select,
        expect={**stored.expect, **expectations(expect)},
        max_size=stored.max_size if max_size is None else parse_size(str(max_size), "--max-size"),
        require_complete=stored.require_complete if require_complete is None else require_complete,
        render=stored.render or "render" in selected if render is None else render,
        render_requested=stored.render_requested or bool(render),
        exclude=(*stored.exclude, *_globs(exclude)),
        baseline=stored.baseline if baseline is None else Path(baseline),
        base=None if base is None else os.fspath(base),
        reference=None if reference is None else os.fspath(reference),
        checksums=None if checksums is None else read_checksums(checksums),
        llama_cpp=None if llama_cpp is None else find_program(os.fspath(llama_cpp)),
    )


def find_config(folder: Path) -> Path | None:
    """The nearest file with settings, in this folder or above it."""
    for parent in (folder, *folder.parents):
        if (parent / _OWN).is_file():
            return parent / _OWN
        if (parent / _SHARED).is_file() and _tool_table(_read(parent / _SHARED)) is not None:
            return parent / _SHARED
    return None


def read_config(path: Path) -> Settings:
    document = _read(path)
    table = _tool_table(document)
    if path.name != _SHARED and table is not None:
        table = {key: value for key, value in document.items() if key != "tool"} | table
    try:
        if path.name == _SHARED and table is None:
            raise UsageError("it has no [tool.ggufscope] table", remedy="Add one.")
        return _settings(document if table is None else table, path.parent)
    except UsageError as error:
        error.source = str(path)
        raise


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        cause, remedy = f"cannot read it: {error.strerror}", "Check the path."
    except UnicodeDecodeError:
        cause, remedy = "it is not UTF-8 text", "Save it as UTF-8."
    except (ValueError, RecursionError) as error:
        cause, remedy = f"it is not valid TOML: {error}", "Correct it, or pass --no-config."
    raise UsageError(cause, source=str(path), remedy=remedy)


def _tool_table(document: dict[str, Any]) -> dict[str, Any] | None:
    tool = document.get("tool")
    table = tool.get("ggufscope") if isinstance(tool, dict) else None
    return table if isinstance(table, dict) else None


def _settings(table: Mapping[str, Any], folder: Path) -> Settings:
    values = _validated(table, _SETTINGS)
    size, baseline = values.get("max-size"), values.get("baseline")
    rules, items = rules_and_items(split_names(values.get("ignore", ())))
    settings = Settings(
        strict=values.get("strict", False),
        data=values.get("data"),
        select=split_names(values.get("select", ())),
        ignore=rules,
        ignore_items=items,
        expect=expectations(values.get("expect", ())),
        max_size=None if size is None else parse_size(str(size), "max-size"),
        require_complete=values.get("require-complete", False),
        render=values.get("render", True),
        render_requested=values.get("render", False),
        exclude=_globs(values.get("exclude", ())),
        overrides=tuple(map(_override, values.get("overrides", ()))),
        baseline=folder / baseline if baseline else None,
    )
    chosen_rules(settings)
    return settings


def _override(table: Mapping[str, Any]) -> Override:
    values = _validated(table, _IN_OVERRIDE)
    if not (files := _globs(values.get("files", ()))):
        remedy = f"Add files = {_IN_OVERRIDE['files'][1]}."
        raise UsageError("an entry of overrides names no files", remedy=remedy)
    rules, items = rules_and_items(split_names(values.get("ignore", ())))
    return Override(files, rules, expectations(values.get("expect", ())), items)


def _validated(table: Mapping[str, Any], known: Mapping[str, _Typed]) -> dict[str, Any]:
    values = {name.replace("_", "-"): value for name, value in table.items()}
    for name, value in values.items():
        if name == "llama-cpp":
            cause = "llama-cpp runs a program, so a settings file cannot ask for it"
            raise UsageError(cause, remedy="Pass --llama-cpp.")
        if name not in known:
            remedy = nearest(name, known) or f"The settings here are {', '.join(known)}."
            raise UsageError(f"no setting is named {name}", remedy=remedy)
        types, example = known[name]
        items, item_type = (
            value if type(value) is list else (),
            dict if name == "overrides" else str,
        )
        if type(value) not in types or not all(isinstance(item, item_type) for item in items):
            message = f"{name} cannot be {json.dumps(value, default=str)}"
            raise UsageError(message, remedy=f"Write it like {name} = {example}.")
    return values


def _globs(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
