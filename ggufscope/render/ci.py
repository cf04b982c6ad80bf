"""The formats that CI systems read: GitHub's workflow commands and JUnit XML."""

from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree import ElementTree

from ggufscope.render.escape import no_ci_commands, visible


def annotation(level: str, file: str, title: str, lines: Iterable[str]) -> str:
    """One workflow command, escaped as the Actions toolkit does."""
    message = "%0A".join(map(_data, lines))
    return f"::{level} file={_property(file)},title={_property(title)}::{message}\n"


def _data(text: str) -> str:
    return no_ci_commands(visible(text)).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")


@dataclass(frozen=True, slots=True)
class TestCase:
    name: str
    failures: list[str]
    skips: list[str]
    remarks: list[str]


def junit(title: str, suites: Iterable[tuple[str, list[TestCase]]]) -> str:
    root = ElementTree.Element("testsuites", name=title)
    for name, cases in suites:
        suite = ElementTree.SubElement(root, "testsuite", name=visible(name))
        for case in cases:
            _case(suite, case, visible(name))
        _count(suite)
    _count(root)
    ElementTree.indent(root)
    body = no_ci_commands(ElementTree.tostring(root, encoding="unicode"), "&#{};")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _case(suite: ElementTree.Element, case: TestCase, classname: str) -> None:
    element = ElementTree.SubElement(suite, "testcase", name=case.name, classname=classname)
    # A test case has one outcome, so what a failed rule did not check goes with its remarks.
    outcome, lines = ("failure", case.failures) if case.failures else ("skipped", case.skips)
    if lines:
        child = ElementTree.SubElement(element, outcome, message=visible(lines[0]))
        child.text = "\n".join(map(visible, lines))
    if remarks := case.remarks + (case.skips if case.failures else []):
        ElementTree.SubElement(element, "system-out").text = "\n".join(map(visible, remarks))


def _count(element: ElementTree.Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
