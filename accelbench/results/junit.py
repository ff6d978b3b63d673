"""A night as JUnit XML, which CI systems show as tests."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from accelbench import files
from accelbench.results import destinations
from accelbench.results.night import LEFT_OUT, Night
from accelbench.results.regressions.model import Analysis

_OUTCOMES = {"FAILED": "failure", LEFT_OUT: "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: Path, night: Night, analysis: Analysis | None) -> None:
    groups = {
        "runs": list(_runs(night)),
        "history": list(_verdicts(analysis)) if analysis else [],
        "night": [_case("sweep, publish and report", "error", night.problems)],
    }
    began = datetime.fromtimestamp(night.started, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    root = Element("testsuites", name=night.suite)
    for group, cases in groups.items():
        if cases:
            name = f"{night.suite}.{group}"
            suite = SubElement(root, "testsuite", _totals(cases), name=name, timestamp=began)
            for case in cases:
                case.set("classname", name)
                suite.append(case)
    root.attrib |= _totals(root.findall("*/testcase"))
    ElementTree.indent(root)
    text = _NOT_XML.sub("?", ElementTree.tostring(root, encoding="unicode"))
    files.refuse_foreign("junit_path", path, destinations.KINDS["junit_path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as file:
        file.write(f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n')


def _runs(night: Night) -> Iterator[Element]:
    for entry in night.entries:
        reasons = [entry.detail or entry.status] if entry.status in _OUTCOMES else []
        yield _case(entry.title, _OUTCOMES.get(entry.status, ""), reasons, entry.seconds)


def _verdicts(analysis: Analysis) -> Iterator[Element]:
    """One for each benchmark, under a name that stays when its alerts come and go."""
    tests = {each.series.test for each in analysis.assessments}
    judged = {each.series.test for each in analysis.assessments if each.is_judged}
    for test in sorted(tests | {alert.test for alert in analysis.alerts}):
        alerts = [f"{each.title}\n{each.detail}" for each in analysis.alerts if each.test == test]
        if alerts or test in judged:
            yield _case(test, "failure", alerts)
        else:
            yield _case(test, "skipped", ["The history is too short to tell."])


def _case(name: str, outcome: str, reasons: Sequence[str], seconds: float = 0) -> Element:
    """It has passed if there are no reasons."""
    case = Element("testcase", name=name, time=f"{seconds:.3f}")
    if reasons:
        SubElement(case, outcome, message=reasons[0].partition("\n")[0]).text = "\n\n".join(reasons)
    return case


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    counts = {name: sum(len(case.findall(tag)) for case in cases) for name, tag in _COUNTS.items()}
    seconds = sum(float(case.attrib["time"]) for case in cases)
    return {k: str(v) for k, v in {"tests": len(cases), **counts, "time": f"{seconds:.3f}"}.items()}
