"""A report's files against its GPUs, as cells that the terminal and the page both show."""

import re
from dataclasses import dataclass

from hpcbuild.audit.report import Finding, GpuFile, Report
from hpcbuild.cuda.compat import fit
from hpcbuild.cuda.hardware import GPUS
from hpcbuild.cuda.sm import Sm
from hpcbuild.util.units import format_size

LEGEND = {
    "native": "has a cubin for it",
    "jit": "the driver compiles PTX at first start",
    "partial": "only some parts have code for it",
    "none": "cannot run",
}


@dataclass(frozen=True)
class Cell:
    text: str
    size: str = ""


def printable(text: str) -> str:
    """Names come from anyone's image, and must not steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def header(report: Report) -> list[str]:
    return ["File", *(f"SM {sm} {_gpu_name(sm)}".strip() for sm in report.sm), "Also holds" if report.sm else "Holds"]


def _gpu_name(sm: str) -> str:
    return next((name for name, number in GPUS.items() if number == Sm.of(sm).number), "")


def row(file: GpuFile) -> tuple[list[Cell], list[Cell]]:
    """A verdict for each GPU with the size of the code that it would load, and then all other code."""
    verdicts, used = [], set()
    for gpu, verdict in file.runs.items():
        number = Sm.of(gpu).number
        cubins = [sm for sm in file.cubins if fit([Sm.of(sm)], [], number) == "native" and verdict != "jit"]
        ptx = [f"ptx{sm}" for sm in file.ptx if fit([], [Sm.of(sm)], number) == "jit"]
        # The newest that fits, with its kin such as 90 and 90a.
        compatible = [] if verdict == "none" else cubins or ptx
        keys = [key for key in compatible if key.rstrip("af") == compatible[-1].rstrip("af")]
        used.update(keys)
        verdicts.append(Cell(verdict, format_size(sum(file.bytes[key] for key in keys)) if keys else ""))
    keys = [key for key in (*file.cubins, *(f"ptx{sm}" for sm in file.ptx)) if key not in used]
    return verdicts, [Cell(re.sub("^ptx", "PTX ", key), format_size(file.bytes[key])) for key in keys]


def remark(finding: Finding) -> str:
    if finding.waiver:
        return f" Waived: {printable(finding.waiver)}"
    return " The base has this too." if finding.inherited else ""
