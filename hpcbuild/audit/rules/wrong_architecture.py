"""Reports libraries and Python packages that were installed only for another architecture."""

import posixpath
import re
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.python_files import has_extension_suffix

REASON = "The dynamic loader skips a library for another architecture, and reports that it does not exist."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    foreign = {path: elf.machine for path, elf in artifact.binaries.items() if elf.machine != artifact.machine}
    first_by_place: dict[str, str] = {}
    for directory, library in context.linkage.libraries_on_search_path:
        machine, name = foreign.get(library.real_path), posixpath.basename(library.path)
        # A directory that is named after the architecture is for cross-compiling.
        if machine and machine not in library.real_path and not context.linkage.providers[name]:
            first_by_place.setdefault(directory.path, library.real_path)
    for path in filter(has_extension_suffix, foreign):
        # A wheel may have a build for each architecture.
        package = re.match(r".*/(?:site|dist)-packages/[^/.]+", path)
        if package and all(other in foreign for other in artifact.binaries if other.startswith(package[0])):
            first_by_place.setdefault(package[0], path)
    for path in dict.fromkeys(first_by_place.values()):
        message = f"is for {foreign[path]}, and the image has no build of it for {artifact.machine}"
        yield Violation("warning", path, f"{message}. Install the build for {artifact.machine}.")
