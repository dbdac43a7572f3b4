"""Reports empty entries in search path variables, RPATH and RUNPATH."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.waivers import built_in_waiver

REASON = "An empty entry stands for the working directory, so a job may load unintended files from there."
REQUIRES = "rootfs"

_SEARCH_PATHS = ("CPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PATH", "PYTHONPATH")


def check(context: AuditContext) -> Iterator[Violation]:
    env = context.artifact.config.env if context.artifact.config else {}
    for name in _SEARCH_PATHS:
        if _has_empty_entry(env.get(name)):
            hint = f"Extend the variable with DIR${{{name}:+:${name}}}."
            yield Violation("warning", f"${name}", f"has an empty entry: {env[name]!r}. {hint}")
    for path, elf in context.artifact.binaries.items():
        if _has_empty_entry(search_path := elf.rpath or elf.runpath):
            yield Violation(
                "warning",
                path,
                f"has an empty entry in its RPATH: {search_path!r}. "
                "Install the file with its build system instead of copying it from the build directory.",
                waiver=built_in_waiver("empty-path-entry", path),
            )


def _has_empty_entry(search_path: str | None) -> bool:
    return bool(search_path and "" in search_path.split(":"))
