"""Helpers that several audit rules share."""

import posixpath
import re
from collections.abc import Callable, Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.linkage import DRIVER_LIBRARY

USE_SM_LIST_HINT = "Have its build use CMAKE_CUDA_ARCHITECTURES or NVCC_GENCODE as they are given."

_LARGEST_STUB = 512 << 10


def loaded_by_clause(root: str, needer: str) -> str:
    return "" if root == needer else f" when {root} loads"


def has_driver_library_name(case: Case, path: str) -> bool:
    return any(DRIVER_LIBRARY.match(n or "") for n in (posixpath.basename(path), case.subject.binaries[path].soname))


def is_stub(case: Case, path: str) -> bool:
    """A copy of one is told from the driver's library by its size, and by having no driver version in its name."""
    directory, name = posixpath.split(path)
    if directory.endswith("/stubs") and re.match(r"lib(cu|nv|npp)", name):
        return True
    is_small = case.subject.files[path].size < _LARGEST_STUB
    return is_small and has_driver_library_name(case, path) and not re.search(r"\.so\.\d{3}\.", name)


def reachable_libraries(case: Case, is_wrong: Callable[[str], bool], what: str) -> Iterator[tuple[str, Fault]]:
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
