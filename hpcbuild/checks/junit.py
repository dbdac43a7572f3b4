"""Formats check results as JUnit XML for CI systems."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.checks.suite import CheckResult

_INVALID_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(suites: Sequence[tuple[str, CheckRunner, Sequence[CheckResult]]]) -> str:
    """Return the XML report. Each suite consists of an image name, the runner of its checks and their results."""
    root = Element("testsuites", _counts([result for _, _, results in suites for result in results]))
    for name, runner, results in suites:
        suite = SubElement(root, "testsuite", _counts(results), name=name)
        properties = SubElement(suite, "properties")
        gpu_details = {"gpus": ", ".join(gpu.name for gpu in runner.gpus), "attached_by": runner.attached_by}
        for key, value in gpu_details.items():
            SubElement(properties, "property", name=key, value=value or "none")
        for result in results:
            case = SubElement(suite, "testcase", classname=name, name=result.name, time=f"{result.seconds:.2f}")
            if result.status != "passed":
                tag = "failure" if result.status == "failed" else "skipped"
                SubElement(case, tag, message=result.detail.partition("\n")[0]).text = result.detail
    indent(root)
    return _INVALID_IN_XML.sub(
        "\ufffd", f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
    )


def _counts(results: Sequence[CheckResult]) -> dict[str, str]:
    return {
        "tests": str(len(results)),
        "failures": str(sum(result.status == "failed" for result in results)),
        "errors": "0",
        "skipped": str(sum(result.status == "skipped" for result in results)),
        "time": f"{sum(result.seconds for result in results):.2f}",
    }
