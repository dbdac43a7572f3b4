"""Shows a build as it goes: a live table on a terminal, and plain lines in a pipe."""

import sys
from collections.abc import Sequence
from typing import Self

from rich.live import Live
from rich.table import Table
from rich.text import Text

from hpcbuild.audit.report import Report
from hpcbuild.builder.progress import StageProgress
from hpcbuild.cli.auditing import print_findings
from hpcbuild.cli.output import STYLES, console, say
from hpcbuild.smoke.checks import Result


def duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{int(seconds) // 60}m{int(seconds) % 60:02}s"


def print_check(result: Result, *, stderr: bool) -> None:
    detail = result.detail.replace("\n", "\n        ")
    separator = "\n        " if result.status == "failed" else ": "
    say(f"{result.status:7}", result.name + (separator + detail if detail else ""), stderr=stderr)


def tally(results: Sequence[Result]) -> str:
    counts = {status: sum(r.status == status for r in results) for status in ("passed", "failed", "skipped")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count) or "no checks"


class BuildView:
    def __init__(self) -> None:
        self._stages: Sequence[StageProgress] = ()
        self._printed: set[tuple[str, str]] = set()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def note(self, message: str) -> None:
        say("...", message)

    def stages(self, stages: Sequence[StageProgress]) -> None:
        self._stages = stages
        if not (sys.stderr.isatty() and console(stderr=True).is_interactive):
            self._print_changes()
        elif self._live is None:
            self._live = Live(console=console(stderr=True), get_renderable=self._table, redirect_stdout=False)
            self._live.start()

    def audit(self, report: Report) -> None:
        self._stop()
        print_findings(report, stderr=True)
        say("passed " if report.ok else "failed ", f"audit: {report.tally}")

    def check(self, result: Result) -> None:
        print_check(result, stderr=True)

    def _stop(self) -> None:
        if self._live:
            self._live.stop()

    def _print_changes(self) -> None:
        for stage in self._stages:
            # A cached step also runs for an instant, which is not worth a line.
            is_news = stage.state != "waiting" and (stage.state != "running" or stage.is_working)
            if is_news and (stage.name, stage.state) not in self._printed:
                self._printed.add((stage.name, stage.state))
                time = f" in {duration(stage.seconds)}" if stage.state in ("done", "failed") else ""
                say(f"{stage.state:7}", stage.name + time)

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for stage in self._stages:
            time = "" if stage.state == "cached" or not stage.seconds else duration(stage.seconds)
            table.add_row(Text(f"{stage.state:7}", STYLES[stage.state]), stage.name, Text(f"{time:>7}", "dim"))
        return table
