"""Reports libraries and Python packages that were installed only for another architecture."""

import posixpath
import re
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation

REASON = "The dynamic loader skips a library for another architecture, and reports that it does not exist."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    first_by_place: dict[str, str] = {}
    foreign = {path: elf.machine for path, elf in artifact.binaries.items() if elf.machine != artifact.machine}
    for directory, library in context.linkage.libraries_on_search_path:
        machine = foreign.get(library.real_path)
        # A directory that is named after the architecture is for cross-compiling.
        if (
            machine
            and machine not in library.real_path
            and not context.linkage.providers[posixpath.basename(library.path)]
        ):
            first_by_place.setdefault(directory.path, library.real_path)
    native = [path for path in artifact.binaries if path not in foreign] if foreign else []
    for path in foreign:
        # A wheel may have a build for each architecture.
        package = re.match(r".*/(?:site|dist)-packages/[^/]+", path)
        is_module = package and re.search(r"\.(cpython-[^/]*|abi3)\.so$", path)
        if (
            package
            and is_module
            and not any(other.startswith(package[0].partition(".cpython-")[0]) for other in native)
        ):
            first_by_place.setdefault(package[0], path)
    for path in dict.fromkeys(first_by_place.values()):
        message = f"is for {foreign[path]}, and the image has no build of it for {artifact.machine}"
        yield Violation("warning", path, f"{message}. Install the build for {artifact.machine}.")
