"""Rules about what the loader will find."""

import posixpath
import re
from collections.abc import Callable, Iterator

from hpcbuild.audit.linkage import DRIVER_LIBRARY
from hpcbuild.audit.rules.model import Case, Fault

_MPI = re.compile(r"lib(mpi|mpich|mpi_cray|mpi_ibm)\.so\.\d+$")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.[\d.]+$")
_LARGEST_STUB = 512 << 10


def damaged_file(case: Case) -> Iterator[Fault]:
    in_files = {path: file.damage for path, file in case.subject.files.items() if file.damage}
    for path, damage in {**case.subject.damage, **in_files}.items():
        yield Fault("error", path, f"{damage}. Fetch or build it again.")


def missing_library(case: Case) -> Iterator[Fault]:
    for gap, root in case.linkage.gaps:
        if gap.versions:
            continue
        elsewhere = sorted(case.linkage.providers[gap.name])
        if gap.found:
            cause = f"the loader finds {gap.found}, which is no library"
        elif case.linkage.loader.awaits_ldconfig(gap.name):
            cause = "its folder is in ld.so.conf but not yet in the loader's cache. Run ldconfig"
        elif elsewhere:
            cause = f"the loader does not look in {posixpath.dirname(elsewhere[0])}. Add that to LD_LIBRARY_PATH"
        else:
            cause = "nothing here provides it. Add its package to those that are kept for running"
        yield Fault("error", gap.needer, f"needs {gap.name}{_for(root, gap.needer)}, and {cause}.")


def missing_symbol_version(case: Case) -> Iterator[Fault]:
    for gap, root in case.linkage.gaps:
        if gap.versions:
            message = f"needs {', '.join(sorted(gap.versions))}{_for(root, gap.needer)}, which {gap.found} lacks."
            yield Fault("error", gap.needer, f"{message} Build it on this base, or take a newer base.")


def _for(root: str, needer: str) -> str:
    return "" if root == needer else f" when {root} loads"


def driver_library(case: Case) -> Iterator[Fault]:
    def is_driver(path: str) -> bool:
        return _has_a_drivers_name(case, path) and not _is_stub(case, path)

    reachable = dict(_reachable(case, is_driver, "a driver library"))
    yield from reachable.values()
    for path in filter(is_driver, case.subject.binaries):
        # NVIDIA's forward-compatibility package, which the container toolkit turns on only where it helps.
        if path not in reachable and "/compat/" not in path:
            yield Fault("warning", path, "is a driver library, though off the loader's path. Remove it.")


def cuda_stub(case: Case) -> Iterator[Fault]:
    return (fault for _, fault in _reachable(case, lambda path: _is_stub(case, path), "a stub"))


def _has_a_drivers_name(case: Case, path: str) -> bool:
    return any(DRIVER_LIBRARY.match(n or "") for n in (posixpath.basename(path), case.subject.binaries[path].soname))


def _is_stub(case: Case, path: str) -> bool:
    """A copy of one is told from the driver's library by its size, and by having no driver version in its name."""
    directory, name = posixpath.split(path)
    if directory.endswith("/stubs") and re.match(r"lib(cu|nv|npp)", name):
        return True
    is_small = case.subject.files[path].size < _LARGEST_STUB
    return is_small and _has_a_drivers_name(case, path) and not re.search(r"\.so\.\d{3}\.", name)


def _reachable(case: Case, is_wrong: Callable[[str], bool], what: str) -> Iterator[tuple[str, Fault]]:
    """Each such file that is on the loader's path, or that some binary's own path leads to."""
    subject, seen = case.subject, set()
    # What the image itself did comes first, so that no finding in the base hides it.
    entries = [
        (directory.is_inherited and subject.is_inherited(library.path), directory, library)
        for directory, library in case.linkage.on_path
        if library.real in subject.binaries and is_wrong(library.real)
    ]
    for inherited, directory, library in sorted(entries, key=lambda entry: entry[0]):
        if library.real not in seen:
            seen.add(library.real)
            message = f"is {what}, and {directory.setting} has {directory.path}. Take it off the loader's path."
            yield library.real, Fault("error", library.real, message, may_be_inherited=inherited)
    graph, wrong = case.linkage.graph, set(filter(is_wrong, subject.binaries))
    first_users = {min(users) for path in wrong - seen if (users := graph.users(path) - wrong)}
    for root in sorted(first_users):
        for library in graph.load(root).libraries.values():
            if library.real not in seen and library.real in wrong:
                seen.add(library.real)
                message = f"is {what}, and {root} loads it. Take its folder out of that file's RPATH."
                yield library.real, Fault("error", library.real, message, may_be_inherited=subject.is_inherited(root))


def library_clash(case: Case) -> Iterator[Fault]:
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
