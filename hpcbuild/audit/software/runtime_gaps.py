"""Describes what the software in runtime_dependencies.toml lacks in a root file system."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpcbuild.audit.context import AuditContext
from hpcbuild.audit.linking.remedies import remedy
from hpcbuild.audit.software.runtime_dependencies import (
    RuntimeDependency,
    RuntimeSearch,
    matching,
    runtime_dependencies,
)
from hpcbuild.audit.startup.programs import find_program
from hpcbuild.cuda.libraries import split_soname


def runtime_gaps(context: AuditContext) -> Iterator[tuple[RuntimeDependency, str, str]]:
    """Yield each entry that is not satisfied, with the path of the software and a message."""
    search = RuntimeSearch(context)
    for dependency in runtime_dependencies():
        for user in search.users(dependency):
            yield from ((dependency, user, message) for message in _messages(context, search, dependency, user))


def _messages(context: AuditContext, search: RuntimeSearch, dependency: RuntimeDependency, user: str) -> Iterator[str]:
    absent, others, by_directory = [], [], defaultdict(list)
    for pattern in _libraries(context, dependency, user):
        installed = search.libraries(pattern)
        if not installed:
            absent.append(pattern)
            others += sorted(search.libraries(f"{split_soname(pattern)[0]}.so.*"))[:1]
        elif not any(search.can_open(user, name, paths) for name, paths in installed.items()):
            name = min(installed)
            by_directory[posixpath.dirname(installed[name][0])].append(name)
    absent += [
        f"{names} on PATH"
        for names in dependency.programs
        if not any(find_program(context.artifact, name) for name in names.split("|"))
    ]
    absent += [pattern for pattern in dependency.files if not search.has_file(pattern)]
    if absent:
        cause = f"the image has only {_listed(others)}" if len(others) == len(absent) else _not_installed(absent)
        fix = dependency.remedy or remedy(context.artifact, user, absent[0])
        yield f"needs {_listed(absent)} at run time, but {cause}. {dependency.effect}. {fix}."
    for directory, names in by_directory.items():
        is_stale = context.linkage.loader.needs_ldconfig(names[0])
        fix = "Run ldconfig" if is_stale else "Add that directory to LD_LIBRARY_PATH"
        yield f"needs {_listed(names)} at run time, but dlopen does not search {directory}. {dependency.effect}. {fix}."


def _libraries(context: AuditContext, dependency: RuntimeDependency, user: str) -> Iterator[str]:
    """Yield the entry's patterns, each replaced by the exact names that the binary has for it."""
    elf = context.artifact.binaries.get(user)
    named = elf.named_libraries if elf else ()
    for pattern in dependency.libraries:
        if exact := matching(named, pattern):
            yield from exact
        elif not dependency.if_named or f"{split_soname(pattern)[0]}.so" in named:
            yield pattern


def _not_installed(names: Sequence[str]) -> str:
    return "the image does not have " + ("them" if len(names) > 1 else "it")


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1]))).replace("|", " or ")
