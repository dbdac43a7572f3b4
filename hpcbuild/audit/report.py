"""Runs the rules, and weighs what they find."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

from hpcbuild.audit.context import Case, Fault, Level
from hpcbuild.audit.coverage import Verdict
from hpcbuild.audit.rules import RULES, Rule
from hpcbuild.audit.subject import Subject
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.cuda.sm import SmList
from hpcbuild.model.manifest import SM_LABEL
from hpcbuild.util.errors import ConfigError


@dataclass(frozen=True)
class GpuFile:
    path: str
    cubins: Sequence[str]
    ptx: Sequence[str]
    runs: Mapping[str, Verdict]
    bytes: Mapping[str, int]


@dataclass(frozen=True)
class Finding:
    rule: str
    level: Level
    path: str
    message: str
    inherited: bool = False
    waiver: str | None = None  # its reason


@dataclass(frozen=True)
class Report:
    subject: str
    sm: Sequence[str]
    driver: int | None
    files: Sequence[GpuFile]
    findings: Sequence[Finding]
    waived: Sequence[Finding]
    rules: Sequence[str]  # those that ran
    notes: Sequence[str]  # what was not looked at

    @property
    def ok(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    @property
    def tally(self) -> str:
        levels = Counter(finding.level for finding in self.findings)
        counts = [f"{levels[level]} {level}{'s' * (levels[level] > 1)}" for level in sorted(levels)]
        return ", ".join([*(counts or ["no findings"]), *([f"{len(self.waived)} waived"] if self.waived else [])])


def audit(subject: Subject, gpus: SmList | None = None, driver: int | None = None, *, strict: bool = False) -> Report:
    case = Case(subject, _own_sm_list(subject) if gpus is None else gpus, driver)
    able = {"files": True, "rootfs": subject.is_system, "image": subject.is_system and subject.config is not None}
    rules = [rule for rule in RULES if able[rule.requires]]
    found = [_weigh(subject, rule, fault, strict) for rule in rules for fault in rule.check(case)]
    found.sort(key=lambda finding: finding.level)
    files = [
        GpuFile(
            subject.shown(path),
            [*map(str, code.cubins)],
            [*map(str, code.ptx)],
            {str(gpu): coverage.verdict for gpu, coverage in case.coverage[path].items()},
            code.sizes,
        )
        for path, code in subject.gpu_code.items()
    ]
    return Report(
        subject=subject.name,
        sm=[*map(str, case.gpus)],
        driver=driver,
        files=files,
        findings=[finding for finding in found if not finding.waiver],
        waived=[finding for finding in found if finding.waiver],
        rules=[rule.name for rule in rules],
        notes=list(_notes(case)),
    )


def _own_sm_list(subject: Subject) -> SmList:
    label = subject.config.labels.get(SM_LABEL, "") if subject.config else ""
    text = label or ",".join(subject.manifest.sm if subject.manifest else ())
    try:
        return parse_sm_list(text) if text else SmList()
    except ConfigError as error:
        raise ConfigError(f"the label {SM_LABEL} of {subject.name}: {error.message}", "Pass --sm.") from None


def _weigh(subject: Subject, rule: Rule, fault: Fault, strict: bool) -> Finding:
    inherited = fault.may_be_inherited and subject.is_inherited(fault.path)
    waivers = subject.manifest.waivers if subject.manifest else ()
    return Finding(
        rule.name,
        "error" if strict else "warning" if inherited else fault.level,
        subject.shown(fault.path),
        fault.message,
        inherited,
        next((w.reason for w in waivers if w.rule == rule.name and fnmatchcase(fault.path, w.path)), None),
    )


def _notes(case: Case) -> Iterator[str]:
    subject = case.subject
    if not subject.is_system:
        yield "Only the SM and damage rules ran: the others need a whole system."
    elif not subject.config:
        yield "Files alone have no environment, so LD_LIBRARY_PATH and the container variables were not seen."
    if subject.gpu_code and not case.gpus:
        yield "No GPUs were named, so the code is only listed. Pass --sm to judge it."
    if case.driver and (untold := sum(not case.driver_floor(path)[0] for path in subject.gpu_code)):
        yield f"Files that do not show their toolkit, which may be too new for the driver: {untold}."
    unread = Counter(file.unread for file in subject.files.values() if file.unread)
    skipped = "".join(f"{kind} ({count}); " for kind, count in unread.items())
    yield f"Not looked at: {skipped}code that is compiled, and libraries that are opened, at run time."
