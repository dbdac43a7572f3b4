"""Reports what `prune-sm` has done to a built image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.plan.model import Plan
from hpcbuild.render.transforms.pruning import RECORD
from hpcbuild.util.terminal import printable
from hpcbuild.util.units import format_size
from hpcbuild.workflows.reporter import Reporter


@dataclass(frozen=True)
class UnchangedFile:
    path: str
    reason: str


@dataclass(frozen=True)
class PruningReport:
    """The field names are keys of the JSON output."""

    pruned_files: int
    saved_bytes: int
    unchanged: Sequence[UnchangedFile]

    def send_to(self, reporter: Reporter) -> None:
        if count := self.pruned_files:
            reporter.info(f"pruned {count} file{'s' * (count != 1)}, which saved {format_size(self.saved_bytes)}")
        elif not self.unchanged:
            reporter.info("nothing was pruned, because what `prune-sm` names has no GPU code to remove in this stage")
        for file in self.unchanged:
            reporter.info(printable(f"{file.path} was not pruned: {file.reason}"))


def read_pruning_report(plan: Plan | None, image: CheckRunner) -> PruningReport | None:
    if not (plan and plan.pruning):
        return None
    record = image.run(f"cat {RECORD}", 120).stdout
    savings = [int(old) - int(new) for old, new in re.findall(r"(?m)^pruned .*: (\d+) -> (\d+) bytes$", record)]
    unchanged = [UnchangedFile(*fields) for fields in re.findall(r"(?m)^unchanged (.*?): (.*)", record)]
    return PruningReport(len(savings), sum(savings), unchanged)
