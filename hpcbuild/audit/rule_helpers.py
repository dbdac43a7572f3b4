"""Helpers that several audit rules share."""

import posixpath
import re
from collections.abc import Callable, Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linkage import DRIVER_LIBRARY

USE_SM_LIST_HINT = "Have its build use CMAKE_CUDA_ARCHITECTURES or NVCC_GENCODE as they are given."

_MAX_STUB_BYTES = 512 << 10


def loaded_by_clause(root: str, requester: str) -> str:
    return "" if root == requester else f" when {root} loads"


def has_driver_library_name(context: AuditContext, path: str) -> bool:
    return any(
        DRIVER_LIBRARY.match(n or "") for n in (posixpath.basename(path), context.artifact.binaries[path].soname)
    )


def is_stub(context: AuditContext, path: str) -> bool:
    """A copy of one is told from the driver's library by its size, and by having no driver version in its name."""
    directory, name = posixpath.split(path)
    if directory.endswith("/stubs") and re.match(r"lib(cu|nv|npp)", name):
        return True
    is_small = context.artifact.files[path].size < _MAX_STUB_BYTES
    return is_small and has_driver_library_name(context, path) and not re.search(r"\.so\.\d{3}\.", name)


def reachable_libraries(
    context: AuditContext, predicate: Callable[[str], bool], description: str
) -> Iterator[tuple[str, Violation]]:
    """Each such file that is on the loader's path, or that some binary's own path leads to."""
    artifact, seen = context.artifact, set()
    # What the image itself did comes first, so that no finding in the base hides it.
    entries = [
        (directory.is_inherited and artifact.is_inherited(library.path), directory, library)
        for directory, library in context.linkage.libraries_on_search_path
        if library.real_path in artifact.binaries and predicate(library.real_path)
    ]
    for inherited, directory, library in sorted(entries, key=lambda entry: entry[0]):
        if library.real_path not in seen:
            seen.add(library.real_path)
            message = f"is {description}, and {directory.setting} has {directory.path}. Take it off the loader's path."
            yield library.real_path, Violation("error", library.real_path, message, may_be_inherited=inherited)
    graph, matches = context.linkage.graph, set(filter(predicate, artifact.binaries))
    first_roots = {min(roots) for path in matches - seen if (roots := graph.dependent_roots(path) - matches)}
    for root in sorted(first_roots):
        for library in graph.load(root).libraries.values():
            if library.real_path not in seen and library.real_path in matches:
                seen.add(library.real_path)
                message = f"is {description}, and {root} loads it. Take its folder out of that file's RPATH."
                yield (
                    library.real_path,
                    Violation("error", library.real_path, message, may_be_inherited=artifact.is_inherited(root)),
                )
