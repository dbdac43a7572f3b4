"""Reports entries of LD_PRELOAD and ld.so.preload that the dynamic loader cannot load."""

import posixpath
import re
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linkage import DRIVER_LIBRARY

REASON = "Every program prints an error for a library that cannot be preloaded, and then runs without it."
REQUIRES = "rootfs"

_FILE = "/etc/ld.so.preload"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    settings = {
        "$LD_PRELOAD": artifact.config.env.get("LD_PRELOAD", "") if artifact.config else "",
        _FILE: " ".join(line.partition("#")[0] for line in artifact.tree.lines(_FILE)),
    }
    for setting, text in settings.items():
        for name in dict.fromkeys(re.findall(r"[^:\s]+", text)):
            library = context.linkage.loader.find(name)
            if (library and library.elf) or DRIVER_LIBRARY.match(posixpath.basename(name)):
                continue
            exists = library or (name.startswith("/") and artifact.tree.resolve(name))
            problem = f"is not a shared library for {artifact.machine}" if exists else "the loader does not find"
            yield Violation("warning", setting, f"names {name}, which {problem}. Install it, or remove the entry.")
