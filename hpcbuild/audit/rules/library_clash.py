"""Reports conflicting MPI libraries or CUDA libraries, on the search path or in one process."""

import re
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "With two MPI libraries or two copies of a CUDA library, a program may load the wrong one, or both."
REQUIRES = "rootfs"

_MPI = re.compile(r"lib(mpi|mpich|mpi_cray|mpi_ibm)\.so\.\d+$")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.[\d.]+$")


def check(context: AuditContext) -> Iterator[Violation]:
    from hpcbuild.audit.software.wheel_libraries import WheelLibraries

    first: dict[str, str] = {}
    reported = set()
    for _, library in context.linkage.libraries_on_search_path:
        soname = (library.elf and library.elf.soname) or ""
        # CUDA runtimes of different major versions have different sonames, so they can coexist.
        kind = "MPI library" if _MPI.match(soname) else soname if _CUDA_RUNTIME.match(soname) else None
        if (
            kind
            and _files_differ(context, first.setdefault(kind, library.real_path), library.real_path)
            and library.real_path not in reported
        ):
            reported.add(library.real_path)
            yield Violation(
                "warning", library.real_path, f"is a second {kind} on the search path, after {first[kind]}."
            )
    libraries_named = context.linkage.graph.libraries_named
    kinds = {"MPI libraries": libraries_named(_MPI), "CUDA runtimes": libraries_named(_CUDA_RUNTIME)}
    for root in context.artifact.binaries:
        for kind, by_root in kinds.items():
            loaded = sorted(by_root.get(root, ()))
            if len(loaded) > 1:
                hint = "Build it and all of its dependencies against the same one."
                yield Violation("warning", root, f"loads two {kind}: {' and '.join(loaded)}. {hint}")
    yield from WheelLibraries(context).violations()


def _files_differ(context: AuditContext, first: str, second: str) -> bool:
    files = context.artifact.files
    return (files[first].size, files[first].elf) != (files[second].size, files[second].elf)
