"""Reports NVIDIA driver libraries that are installed in the image."""

import posixpath
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.linkage import DRIVER_LIBRARY
from hpcbuild.audit.rule_helpers import has_driver_library_name, is_stub, reachable_libraries

REASON = "Driver libraries must match the host's kernel module, so they are mounted from the host at run time."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    def is_driver(path: str) -> bool:
        return has_driver_library_name(context, path) and not is_stub(context, path)

    reachable = dict(reachable_libraries(context, is_driver, "a driver library"))
    yield from reachable.values()
    for path in filter(is_driver, context.artifact.binaries):
        # Allow NVIDIA's forward-compatibility package, which the container toolkit enables only when it is needed.
        if path not in reachable and "/compat/" not in path:
            yield Violation("warning", path, "is a driver library outside the search path. Remove it from the image.")
    yield from _empty_libraries(context)


def _empty_libraries(context: AuditContext) -> Iterator[Violation]:
    """Report the mount points that the NVIDIA runtime leaves behind, once for each directory.

    They are harmless if the runtime replaces the links to them. Without a link, the loader never opens one.
    """
    tree = context.artifact.tree
    resolved = (tree.resolve(directory.path) for directory in context.linkage.loader.directories)
    for directory in dict.fromkeys(found[0] for found in resolved if found):
        sonames = (name for name in tree.names(directory) if DRIVER_LIBRARY.match(name) and name[-2:] in (".0", ".1"))
        paths = (posixpath.join(directory, name) for name in sonames)
        if empty := [path for path in paths if (found := tree.file(path)) and not (found[1].size or found[1].elf)]:
            yield Violation(
                "warning",
                empty[0],
                "is an empty file, which can hide the host's driver library. Building or committing a container with "
                f"the NVIDIA runtime leaves such files. Delete them, and the links to them, from {directory}.",
            )
