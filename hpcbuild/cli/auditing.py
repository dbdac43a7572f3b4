"""audit, and its report on a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table, wrap, wrap_path
from hpcbuild.util.errors import VerificationError
from hpcbuild.util.files import write_text

if TYPE_CHECKING:
    from hpcbuild.audit.report import Report

_MOST_SHOWN = 20  # for each rule; --json and --html have them all


def audit(
    target: Annotated[
        str, typer.Argument(metavar="REF|PATH", help="An image, its archive or SIF file, a folder, a wheel or a file.")
    ],
    sm: o.Sm = None,
    driver: o.Driver = None,
    strict: Annotated[bool, typer.Option("--strict", help="Warnings are errors too.")] = False,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a web page.")] = None,
    platform: o.Platform = None,
    engine: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Say which GPUs each library runs on, and what will fail to load. Needs no GPU.

    Example: hpcbuild audit mpi-cuda:cuda12.9-sm70-80 --sm ml.p4d.24xlarge --driver 535
    """
    from hpcbuild.audit.inputs import read_target
    from hpcbuild.audit.report import audit as run_audit
    from hpcbuild.cuda.drivers import parse_driver

    gpus = o.sm_list(",".join(sm)) if sm else None
    branch = None if driver is None else parse_driver(driver)
    subject = read_target(target, platform or "linux/amd64", lambda reference: o.engine_with(reference, engine))
    report = run_audit(subject, gpus, branch, strict=strict)
    if html:
        from hpcbuild.audit.html import html_report

        write_text(html, html_report(report))
    if as_json:
        print_json(**report.as_json())
    else:
        _print_report(report)
    if not report.ok:
        raise typer.Exit(VerificationError.exit_code)


def _print_report(report: "Report") -> None:
    from hpcbuild.audit import table

    rows = []
    for file in report.files:
        verdicts, others = table.row(file)
        held = ", ".join(f"{cell.text} ({cell.size})" for cell in others)
        cells = [f"{cell.text:7} {cell.size:>6}" for cell in verdicts]
        taken = len("  ".join(["", *cells, "PTX 100 (1 kB)"]))
        rows.append([wrap_path(table.printable(file.path), taken), *cells, held])
    if rows:
        print_table([name.upper() for name in table.header(report)], rows)
    print("" if rows else "No GPU code was found.\n")
    print_findings(report, stderr=False)
    print(*map(wrap, report.notes), sep="\n")
    print_status(
        "passed" if report.ok else "failed", f"{table.printable(report.subject)}: {report.tally}", stderr=False
    )


def print_findings(report: "Report", *, stderr: bool) -> None:
    from hpcbuild.audit.rules import RULES
    from hpcbuild.audit.table import printable, remark

    for rule in RULES:
        found = [finding for finding in (*report.findings, *report.waived) if finding.rule == rule.name]
        for finding in found[:_MOST_SHOWN]:
            level = "waived" if finding.waiver else finding.level
            text = printable(f"{finding.path}: {finding.message}") + remark(finding)
            print_status(f"{level:7}", f"[{rule.name}] {text}", stderr=stderr)
        if len(found) > _MOST_SHOWN:
            print_status(" " * 7, f"And {len(found) - _MOST_SHOWN} more, which --json and --html list.", stderr=stderr)
        if any(not finding.waiver for finding in found):
            print_status(" " * 7, rule.reason, stderr=stderr)
