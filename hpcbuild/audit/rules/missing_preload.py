"""Reports entries of LD_PRELOAD and ld.so.preload that the dynamic loader cannot load."""

import posixpath
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.linkage import DRIVER_LIBRARY

REASON = "Every program prints an error for a library that cannot be preloaded, and then runs without it."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    for setting, names in context.linkage.loader.preload_entries.items():
        for name in dict.fromkeys(names):
            library = context.linkage.loader.find(name)
            if (library and library.elf) or DRIVER_LIBRARY.match(posixpath.basename(name)):
                continue
            exists = library or (name.startswith("/") and artifact.tree.resolve(name))
            problem = f"is not a shared library for {artifact.machine}" if exists else "the loader does not find"
            yield Violation("warning", setting, f"names {name}, which {problem}. Install it, or remove the entry.")
