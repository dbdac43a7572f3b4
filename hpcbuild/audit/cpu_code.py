"""Finds the binaries that use instructions which a CPU lacks, for the audit and for `fit`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.formats.elf import Elf
from hpcbuild.model.cpu_fit import CpuConflict, describe_older_cpu, missing_extensions, runs_on
from hpcbuild.model.cpus import cpu_families

# The words by which the builds of one file for several CPUs differ, as in libmkl_avx512.so and bin.AVX2_256/gmx.
_CPU_IN_PATH = re.compile(
    r"(?i)[-_./]*(?:avx(?:[-_]?(?:[0-9]+[a-z]{0,2}|vnni|bf16|fp16|spr|mic|core))*|s?sse[0-9](?:[_.][0-9])?"
    r"|(?<![a-z])(?:(?:x86[-_]64|x64)?[-_]?v[1-4]|x64|amx|baseline|generic|def(?:ault)?|scalar|zn?ver[0-9]|zen[0-9]?"
    r"|nehalem|(?:sandy|ivy)bridge|(?:has|broad)well|(?:sky|cascade|cooper|ice|alder)lakex?|skx|sapphirerapids)"
    r"(?![a-z]))"
)


def cpu_conflicts(artifact: Artifact, cpu: str) -> Iterator[CpuConflict]:
    """Yield the binaries that an x86-64 CPU cannot run, except those that have an alternative for it."""
    binaries = {
        path: elf
        for path, elf in artifact.binaries.items()
        if elf.machine == cpu_families()[cpu] == "x86_64" and not artifact.is_in_conda_cache(path)
    }
    details = {path: detail for path, elf in binaries.items() if (detail := _describe(elf, cpu))}
    if not details:
        return
    runnable = binaries.keys() - details.keys()
    runnable_builds = {_without_cpu(path) for path in runnable}
    runnable_sonames = {binaries[path].soname for path in runnable}
    dependents = defaultdict(list)
    for path, elf in binaries.items():
        for name in elf.needed:
            dependents[name].append(path)

    for path, detail in details.items():
        elf, name = binaries[path], binaries[path].soname or path.rpartition("/")[2]
        # A library that has a namesake may never be loaded.
        linked_by = [] if elf.soname and name in runnable_sonames else dependents[name]
        is_chosen = _without_cpu(path) in runnable_builds and all(map(_CPU_IN_PATH.search, [path, *linked_by]))
        if not (is_chosen or "/glibc-hwcaps/" in path):
            is_loaded = elf.is_executable or bool(linked_by) or (len(binaries) == 1 and bool(elf.soname or elf.needed))
            yield CpuConflict(path, detail, is_certain=is_loaded and bool(_unmet_level(elf, cpu)))


def _without_cpu(path: str) -> str:
    return _CPU_IN_PATH.sub("", path)


def _unmet_level(elf: Elf, cpu: str) -> str | None:
    """glibc's loader refuses a file whose ISA note names a level that the CPU lacks."""
    level = f"x86_64_v{elf.x86_level}"
    return level if elf.x86_level > 1 and not runs_on(level, cpu) else None


def _describe(elf: Elf, cpu: str) -> str | None:
    if level := _unmet_level(elf, cpu):
        return f"requires {level}, {describe_older_cpu(level, cpu)}"
    mildest = min((missing_extensions(flags, cpu) for flags in elf.cpu_flags), key=len, default=None)
    if not mildest:
        return None
    flags = " ".join([*dict.fromkeys(mildest.values())][:3])
    return f"is compiled with {flags}, but the CPU is {cpu}, which lacks {', '.join(sorted(mildest))}"
