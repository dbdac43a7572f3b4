"""Reports conflicting MPI libraries or CUDA runtimes, on the search path or in one process."""

import re
from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault

REASON = "Of two MPIs or CUDA runtimes, a program may get another than it was built with, or both."
REQUIRES = "rootfs"

_MPI = re.compile(r"lib(mpi|mpich|mpi_cray|mpi_ibm)\.so\.\d+$")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.[\d.]+$")


def check(case: Case) -> Iterator[Fault]:
    first: dict[str, str] = {}
    reported = set()
    for _, library in case.linkage.on_path:
        soname = (library.elf and library.elf.soname) or ""
        # Runtimes of different major versions have different names, and can lie side by side.
        kind = "MPI" if _MPI.match(soname) else soname if _CUDA_RUNTIME.match(soname) else None
        if kind and _differ(case, first.setdefault(kind, library.real), library.real) and library.real not in reported:
            reported.add(library.real)
            yield Fault("warning", library.real, f"is a second {kind} on the loader's path, after {first[kind]}.")
    named = case.linkage.graph.libraries_named
    kinds = {"MPIs": named(_MPI), "CUDA runtimes": named(_CUDA_RUNTIME)}
    for root in case.subject.binaries:
        for kind, by_root in kinds.items():
            loaded = sorted(by_root.get(root, ()))
            if len(loaded) > 1:
                yield Fault("warning", root, f"loads two {kind}: {' and '.join(loaded)}. Build it all against one.")


def _differ(case: Case, one: str, other: str) -> bool:
    files = case.subject.files
    return (files[one].size, files[one].elf) != (files[other].size, files[other].elf)
