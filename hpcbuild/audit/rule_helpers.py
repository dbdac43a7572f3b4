"""Helpers that several audit rules share."""

import posixpath
import re
from collections.abc import Callable, Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.linkage import DRIVER_LIBRARY

USE_SM_LIST_HINT = "Make its build use CMAKE_CUDA_ARCHITECTURES or NVCC_GENCODE without overriding them."

_MAX_STUB_BYTES = 512 << 10


def loaded_by_clause(root: str, requester: str) -> str:
    """Return the part of a message that names the binary that fails to load, unless it is the requester."""
    return "" if root == requester else f" when loaded by {root}"


def has_driver_library_name(context: AuditContext, path: str) -> bool:
    return any(
        DRIVER_LIBRARY.match(n or "") for n in (posixpath.basename(path), context.artifact.binaries[path].soname)
    )


def is_stub(context: AuditContext, path: str) -> bool:
    """Return whether a binary is a CUDA stub library.

    Outside a `stubs` directory, a stub differs from the real driver library by its small size and by having no driver
    version in its name.
    """
    directory, name = posixpath.split(path)
    if directory.endswith("/stubs") and re.match(r"lib(cu|nv|npp)", name):
        return True
    is_small = context.artifact.files[path].size < _MAX_STUB_BYTES
    return is_small and has_driver_library_name(context, path) and not re.search(r"\.so\.\d{3}\.", name)


def reachable_libraries(
    context: AuditContext, predicate: Callable[[str], bool], description: str
) -> Iterator[tuple[str, Violation]]:
    """Yield the path and a violation for each matching library that is on the search path or loaded by an RPATH."""
    artifact, seen = context.artifact, set()
    # Check the image's own entries first, so that an inherited entry cannot turn an error into a warning.
    entries = [
        (directory.is_inherited and artifact.is_inherited(library.path), directory, library)
        for directory, library in context.linkage.libraries_on_search_path
        if library.real_path in artifact.binaries and predicate(library.real_path)
    ]
    for inherited, directory, library in sorted(entries, key=lambda entry: entry[0]):
        if library.real_path not in seen:
            seen.add(library.real_path)
            message = (
                f"is {description}, and {directory.setting} includes {directory.path}. "
                "Remove the library from the search path."
            )
            yield library.real_path, Violation("error", library.real_path, message, may_be_inherited=inherited)
    graph, matches = context.linkage.graph, set(filter(predicate, artifact.binaries))
    first_roots = {min(roots) for path in matches - seen if (roots := graph.dependent_roots(path) - matches)}
    for root in sorted(first_roots):
        for library in graph.load(root).libraries.values():
            if library.real_path not in seen and library.real_path in matches:
                seen.add(library.real_path)
                message = f"is {description}, and {root} loads it. Remove its directory from that file's RPATH."
                inherited = artifact.is_inherited(root)
                yield library.real_path, Violation("error", library.real_path, message, may_be_inherited=inherited)
