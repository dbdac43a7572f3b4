"""Prints the findings of an audit, for the commands audit and build."""

from hpcbuild.audit.report import Report
from hpcbuild.audit.rules import RULES
from hpcbuild.audit.table import finding_suffix, printable
from hpcbuild.cli.output import print_status

_MAX_FINDINGS = 20  # for each rule
_INDENT = " " * 7


def print_findings(report: Report, *, stderr: bool) -> None:
    for rule in RULES:
        findings = [finding for finding in (*report.findings, *report.waived) if finding.rule == rule.name]
        for finding in findings[:_MAX_FINDINGS]:
            level = "waived" if finding.waiver else finding.level
            text = printable(f"{finding.path}: {finding.message}") + finding_suffix(finding)
            print_status(f"{level:7}", f"[{rule.name}] {text}", stderr=stderr)
        if (omitted := len(findings) - _MAX_FINDINGS) > 0:
            print_status(_INDENT, f"And {omitted} more. Use --json or --html to see them all.", stderr=stderr)
        if any(not finding.waiver for finding in findings):
            print_status(_INDENT, rule.reason, stderr=stderr)
