"""Finds the libraries of an image that take the place of those in NVIDIA's wheels."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.linking.loader import Library
from hpcbuild.audit.software.python_packages import Distribution, package_facts


class WheelLibraries:
    def __init__(self, context: AuditContext) -> None:
        self._binaries, self._loader, self._python = context.artifact.binaries, context.linkage.loader, context.python
        self._owners = {
            path: wheel
            for wheel in self._python.distributions
            if any(fnmatchcase(wheel.name, pattern) for pattern in package_facts()["library_wheels"])
            for path in wheel.libraries
            if path in self._binaries
        }

    def violations(self) -> Iterator[Violation]:
        """Yield at most one for each wheel. A newer library is compatible, unless it is mixed with the wheel's."""
        reported = set()
        for path, wheel in self._owners.items():
            if wheel.metadata not in reported and (violation := self._older(path, wheel) or self._mixed(path, wheel)):
                reported.add(wheel.metadata)
                yield violation

    def _older(self, path: str, wheel: Distribution) -> Violation | None:
        directory, name = posixpath.split(path)
        other = self._loader.find(name)
        if not other or not self._version(path)[:1] < self._version(other.real_path) < self._version(path):
            return None
        # The libraries that a wheel links are left out, because a framework may have loaded them first.
        users = [user for user, elf in self._binaries.items() if name in elf.needed and user not in self._owners]
        for user in (*self._dispatchers(path, wheel), *users):
            if self._find(user, name) == other.real_path and self._find(user, name, runpath_first=True) == path:
                message = (
                    f"is version {self._describe(other.real_path)}, and {user} loads it instead of the newer one in "
                    f"{wheel}. Remove its directory from LD_LIBRARY_PATH, or put {directory} before it."
                )
                return Violation("warning", other.real_path, message, may_be_inherited=False)
        return None

    def _mixed(self, path: str, wheel: Distribution) -> Violation | None:
        """Compare where a sub-library comes from with where its siblings come from, for every dispatcher."""
        name, dispatchers = posixpath.basename(path), self._dispatchers(path, wheel)
        siblings = [posixpath.basename(each) for each in wheel.libraries if "_" in posixpath.basename(each)]
        if not any(self._find(user, sibling) in wheel.libraries for user in dispatchers for sibling in siblings):
            return None
        for user in dispatchers:
            if (other := self._find(user, name)) and self._version(other) not in ((), self._version(path)):
                message = (
                    f"is version {self._describe(other)}, and {user} loads it, although other parts of the library "
                    f"come from {wheel}. Remove one copy, or put {posixpath.dirname(path)} first in LD_LIBRARY_PATH."
                )
                return Violation("warning", other, message, may_be_inherited=False)
        return None

    def _dispatchers(self, path: str, wheel: Distribution) -> list[str]:
        """Return the libraries that open a sub-library: the wheel's own, and the copies that other wheels bundle."""
        match = re.fullmatch(r"(\w+?)_\w+\.so\.(\d+)", posixpath.basename(path))
        if not match or match[1] not in package_facts()["split_libraries"]:
            return []
        pattern = re.compile(rf"/{match[1]}(-[0-9a-f]+)?\.so\.{match[2]}[.\d]*$")
        return [each for each in self._binaries if each.startswith(f"{wheel.directory}/") and pattern.search(each)]

    def _find(self, user: str, name: str, *, runpath_first: bool = False) -> str | None:
        elf = self._binaries[user]
        if runpath_first:
            elf = replace(elf, rpath=elf.rpath or elf.runpath, runpath=None)
        requester = Library(user, user, elf)
        found = self._loader.find(name, requester, self._loader.rpaths(requester))
        return found.real_path if found else None

    def _version(self, path: str) -> tuple[int, ...]:
        """Return the major and minor version of a library, or nothing if neither its wheel nor its name has them."""
        text = self._owners[path].version if path in self._owners else path.rpartition(".so.")[2]
        match = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", text)
        return tuple(map(int, match.groups())) if match else ()

    def _describe(self, path: str) -> str:
        return ".".join(map(str, self._version(path)))
