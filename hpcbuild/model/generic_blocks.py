"""HPCCM's generic building blocks, adapted to a source that hpcbuild has already fetched, unpacked and patched."""

import re
from typing import Any

from hpccm.building_blocks import generic_autotools, generic_cmake

from hpcbuild.util.quoting import command


class _UnpackedSource:
    """Builds in the current directory, and keeps the source for the recipe's later steps."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"directory": ".", "wd": "", **options})

    def download_step(self, **_: Any) -> str:
        return ""

    def cleanup_step(self, **_: Any) -> str:
        return ""


class Autotools(_UnpackedSource, generic_autotools):  # type: ignore[misc]
    def configure_step(self, **arguments: Any) -> str:
        # HPCCM sorts the options, which would let a recipe's --enable-mt override a user's --disable-mt.
        in_order = [" ".join(self.configure_opts)]
        return str(super().configure_step(**{**arguments, "directory": None, "opts": in_order}))

    def install_step(self, parallel: str | None = None) -> str:
        # Libtool archives would make dependents link against all of this library's dependencies.
        remove_archives = command("find", self.prefix, "-name", "*.la", "-writable", "-delete")
        return f"{super().install_step(parallel)} && {remove_archives}"


class CMake(_UnpackedSource, generic_cmake):  # type: ignore[misc]
    def __init__(self, source: str, **options: Any) -> None:
        self._source, self._build_directory = source, options["build_directory"]
        super().__init__(**options)

    def configure_step(self, **arguments: Any) -> str:
        # Use -B and -S instead of changing the directory, because paths in the options are relative to the source.
        build, options = self._build_directory, [*self.cmake_opts, f"-B{self._build_directory}"]
        step = str(super().configure_step(**{**arguments, "directory": f"-S{self._source}"}, opts=options))
        if any(re.match("'?-DCMAKE_INSTALL_PREFIX=", option) for option in options):
            step = step.replace(f" -DCMAKE_INSTALL_PREFIX={self.prefix}", "", 1)
        return step.removeprefix(f"mkdir -p {build} && cd {build} && ")

    def build_step(self, target: str = "all", parallel: str | None = None) -> str:
        # Unlike the install target, this does not build again, and does not require the project to have install rules.
        if target == "install":
            return f"cmake --install {self._build_directory}"
        return str(super().build_step(target, parallel))
