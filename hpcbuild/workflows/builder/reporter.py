"""How a workflow reports its progress."""

from collections.abc import Sequence
from typing import Protocol

from hpcbuild.audit.report import Report
from hpcbuild.checks.suite import CheckResult
from hpcbuild.workflows.builder.progress import StageProgress


class Reporter(Protocol):
    def info(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def received(self, source: str, size: int, total: int | None) -> None: ...

    def stages(self, stages: Sequence[StageProgress]) -> None: ...

    def audit(self, report: Report) -> None: ...

    def check(self, result: CheckResult) -> None: ...
