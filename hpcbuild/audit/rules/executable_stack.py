"""Reports libraries that need an executable stack, which dlopen refuses since glibc 2.41."""

import posixpath
import re
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.python_files import has_extension_suffix

REASON = "Since glibc 2.41, dlopen fails for a library that needs an executable stack."
REQUIRES = "rootfs"

_FIRST_STRICT_GLIBC = 41  # the minor version
_REMEDY = (
    "Upgrade it, link it with -z noexecstack, clear the flag with patchelf --clear-execstack, "
    "or set GLIBC_TUNABLES=glibc.rtld.execstack=2."
)


def check(context: AuditContext) -> Iterator[Violation]:
    artifact, graph, binaries = context.artifact, context.linkage.graph, context.artifact.binaries
    libc = context.linkage.loader.find("libc.so.6")
    versions = re.findall(r"GLIBC_2\.([0-9]{1,3})", " ".join(libc.elf.versions_defined)) if libc and libc.elf else []
    tunables = artifact.config.env.get("GLIBC_TUNABLES", "") if artifact.config else ""
    if max(map(int, versions), default=0) < _FIRST_STRICT_GLIBC or "glibc.rtld.execstack=2" in tunables.split(":"):
        return
    flagged = [path for path, elf in binaries.items() if elf.needs_executable_stack and elf.machine == artifact.machine]
    # A program gets an executable stack when it starts, if it or a library that it links needs one.
    programs = {
        root for path in flagged for root in (path, *graph.dependent_roots(path)) if binaries[root].is_executable
    }
    python_has_one = any(posixpath.basename(path).startswith("python") for path in programs)
    for path in flagged:
        if binaries[path].is_executable or ".so" not in posixpath.basename(path) or artifact.is_in_conda_cache(path):
            continue
        roots = [path, *sorted(graph.dependent_roots(path))]
        if module := next(filter(has_extension_suffix, roots), None):
            if not python_has_one:
                message = f"needs an executable stack, so Python cannot import {'it' if module == path else module}"
                yield Violation("error", path, f"{message}. {_REMEDY}")
        elif programs.isdisjoint(roots):
            yield Violation("warning", path, f"needs an executable stack, so most programs cannot open it. {_REMEDY}")
