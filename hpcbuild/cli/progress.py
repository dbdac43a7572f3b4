"""Shows the progress of a build: as a live table on a terminal, and as plain lines otherwise."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from hpcbuild.audit.report import Report
from hpcbuild.checks.suite import CheckResult
from hpcbuild.cli.ci_logs import collapsed_section
from hpcbuild.cli.findings import print_findings
from hpcbuild.cli.heartbeat import periodically
from hpcbuild.cli.output import STYLES, console, print_status, record_output
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.util.units import format_duration, format_size
from hpcbuild.workflows.builder.progress import StageProgress

# A step starts before it is known whether it gets job slots, and a cached step also runs for an instant.
_SECONDS_UNTIL_RUNNING = 5


class ProgressReporter(ConsoleReporter):
    def __init__(self, title: str = "") -> None:
        """Builds that run in parallel each have a title, and always get plain lines."""
        super().__init__(title)
        self._stages: Sequence[StageProgress] = ()
        self._downloads: dict[str, tuple[int, int | None]] = {}
        self._printed: set[tuple[str, str]] = set()
        self._print_lock, self._ticker = threading.Lock(), ExitStack()
        self._is_live = not title and sys.stderr.isatty() and console(stderr=True).is_interactive
        self._live = Live(console=console(stderr=True), get_renderable=self._table, redirect_stdout=False)

    def __enter__(self) -> Self:
        if not self._is_live:
            self._ticker.enter_context(periodically(self._print_changes))
        return self

    def __exit__(self, *exception: object) -> None:
        self._ticker.close()
        self._live.stop()

    def download_progress(self, source: str, size: int, total: int | None) -> None:
        self._downloads[source] = (size, total)
        if self._is_live:
            self._live.start()

    def stages(self, stages: Sequence[StageProgress]) -> None:
        self._stages, self._downloads = stages, {}
        if self._is_live:
            self._live.start()
        else:
            self._print_changes()

    def audit(self, report: Report) -> None:
        self._live.stop()
        print_findings(report, stderr=True, counts_waived=True)
        print_status("passed " if report.ok else "failed ", f"{self._prefix}audit: {report.summary}")

    def check(self, result: CheckResult) -> None:
        self._live.stop()
        super().check(result)

    def _print_changes(self) -> None:
        with self._print_lock:
            for stage in self._stages:
                if _should_print(stage) and (stage.name, stage.state) not in self._printed:
                    self._printed.add((stage.name, stage.state))
                    self._print_stage(stage)

    def _print_stage(self, stage: StageProgress) -> None:
        has_ended = stage.state in ("done", "failed")
        line = self._prefix + stage.name + (f" in {format_duration(stage.seconds)}" if has_ended else "")
        if has_ended and stage.log and (section := collapsed_section(f"{stage.state:7} {line}", stage.log)):
            print(section, end="", file=sys.stderr, flush=True)
        else:
            print_status(f"{stage.state:7}", line)

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for source, (size, total) in list(self._downloads.items()):
            amount = format_size(size) + (f" of {format_size(total)}" if total and size < total else "")
            table.add_row(ProgressBar(total, size, width=24), source, Text(amount, "dim"))
        for stage in self._stages:
            elapsed = "" if stage.state == "cached" or not stage.seconds else format_duration(stage.seconds)
            table.add_row(Text(f"{stage.state:7}", STYLES[stage.state]), stage.name, Text(f"{elapsed:>7}", "dim"))
        if any(stage.state == "running" for stage in self._stages):
            record_output()  # its timer is changing, so no heartbeat is needed
        return table


def _should_print(stage: StageProgress) -> bool:
    if stage.state == "running":
        return stage.has_run_steps and time.monotonic() - stage.changed > _SECONDS_UNTIL_RUNNING
    return stage.state not in ("waiting", "setup", "queued")
