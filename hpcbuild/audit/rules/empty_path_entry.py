"""Reports empty entries in search path variables, RPATH and RUNPATH."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault

REASON = "An empty entry means the working directory, so a job may load whatever lies there."
REQUIRES = "rootfs"

_SEARCH_PATHS = ("CPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PATH", "PYTHONPATH")


def check(case: Case) -> Iterator[Fault]:
    env = case.subject.config.env if case.subject.config else {}
    for name in _SEARCH_PATHS:
        if _has_empty_entry(env.get(name)):
            remedy = f"Add to it as DIR${{{name}:+:${name}}}."
            yield Fault("warning", f"${name}", f"has an empty entry: {env[name]!r}. {remedy}")
    for path, elf in case.subject.binaries.items():
        if _has_empty_entry(own := elf.rpath or elf.runpath):
            yield Fault("warning", path, f"has an empty entry in its RPATH: {own!r}. Install it, rather than copy it.")


def _has_empty_entry(search_path: str | None) -> bool:
    return bool(search_path and "" in search_path.split(":"))
