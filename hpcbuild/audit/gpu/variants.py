"""Finds the standalone files that are variants of each other, of which a program loads the one for its GPU."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext
from hpcbuild.audit.formats.fatbin import GpuCode
from hpcbuild.cuda.hardware import SM_BY_GPU
from hpcbuild.cuda.sm import Sm, SmList

_ARCHITECTURES = ("kepler", "maxwell", "pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell")


def gpus_without_variant(context: AuditContext) -> dict[str, SmList]:
    """Return for each standalone file the GPUs on which neither it nor any of its variants loads."""
    keys = {path: [*_keys(path, code)] for path, code in context.artifact.standalone_code.items()}
    served: dict[str, set[Sm]] = defaultdict(set)
    for path in keys:
        for key in keys[path]:
            served[key].update(gpu for gpu, coverage in context.coverage[path].items() if coverage.verdict != "none")
    return {
        path: SmList(gpu for gpu in context.gpus if not any(gpu in served[key] for key in keys[path])) for path in keys
    }


def _keys(path: str, code: GpuCode) -> Iterator[str]:
    """Yield the path without its suffix and its target. If it names a target, also yield its directory without it.

    The files of such a directory are all selected by GPU, and often differ in more than their target.
    """
    numbers = (f"{sm.major}[._]?{sm.number % 10}[af]?" for sm in (*code.cubins, *code.ptx))
    words = "|".join([*numbers, *_ARCHITECTURES, *map(re.escape, SM_BY_GPU)])
    target = re.compile(
        rf"(?:sm|compute|cc|arch|cuda|cu)[_-]?[0-9]+(?:\.[0-9])?[af]?(?![a-z0-9])|(?<![a-z0-9])(?:{words})(?![a-z0-9])",
        re.IGNORECASE,
    )

    def without_target(text: str) -> str:
        return "/".join(re.findall(r"[^\W_]+", target.sub("", text)))

    yield without_target(posixpath.splitext(path)[0])
    if target.search(path):
        yield f"{without_target(posixpath.dirname(path))}/*"
