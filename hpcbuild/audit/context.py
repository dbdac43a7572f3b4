"""What a rule is given, and what it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hpcbuild.audit.coverage import Coverage, cover, toolkit_major
from hpcbuild.audit.linkage import Linkage
from hpcbuild.audit.subject import Subject
from hpcbuild.cuda import drivers
from hpcbuild.cuda.sm import Sm, SmList

Level = Literal["error", "warning"]


@dataclass(frozen=True)
class Case:
    subject: Subject
    gpus: SmList
    driver: int | None

    @cached_property
    def linkage(self) -> Linkage:
        return Linkage(self.subject)

    def driver_floor(self, path: str) -> tuple[int, int]:
        """The major toolkit that built a file, and the oldest driver for it. Zeros if there is no telling."""
        manifest = self.subject.manifest
        if manifest and manifest.cuda and self.subject.compiler_of(path):
            major = int(manifest.cuda.partition(".")[0])
        else:
            major = toolkit_major(self.subject.binaries[path]) or 0
        return major, max((driver for known, driver in drivers.BY_MAJOR.items() if known <= major), default=0)

    @cached_property
    def coverage(self) -> dict[str, dict[Sm, Coverage]]:
        return {
            path: {gpu: cover(code, gpu.number, self.driver, self.driver_floor(path)[1]) for gpu in self.gpus}
            for path, code in self.subject.gpu_code.items()
        }


@dataclass(frozen=True)
class Fault:
    level: Level
    path: str
    message: str
    may_be_inherited: bool = True  # False where the image itself made a file of its base's harmful
