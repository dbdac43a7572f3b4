"""conda-forge packages. The same script installs them on the host and in a fetch stage."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from hpcbuild.config.image_file import SourceTable
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Conda, Pin, Source
from hpcbuild.model.stages import PINS_FILE, SOURCE_DIR, Stage, Step, Write
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.filetypes import package_stem
from hpcbuild.sources.handler import PackagesHandler, Resolution, read_pins_file, unpack_commands
from hpcbuild.sources.mirrors import try_in_order
from hpcbuild.sources.pip_client import PIP_SETTINGS, run_with_index
from hpcbuild.sources.trees import walk
from hpcbuild.util import process
from hpcbuild.util.errors import BuildError
from hpcbuild.util.quoting import Shell, command

INSTALL_SCRIPT = Path(__file__).parent / "scripts/conda.py"
_SCRIPT_IN_STAGE = f"{WORK_DIR}/conda.py"
_SUBDIRS = {"linux/amd64": "linux-64", "linux/arm64": "linux-aarch64"}
_RATTLER_MIN_PYTHON = Version("3.10")


class Handler(PackagesHandler[Conda]):
    source_class = Conda
    is_prebuilt = True
    installs_at_prefix = True

    @classmethod
    def from_table(cls, table: SourceTable, version: str) -> Conda:
        return Conda(tuple(table.conda))

    def override(self, offered: Conda) -> Conda:
        return replace(offered, specs=self.source.specs)

    @property
    def lock_key(self) -> str:
        source = self.source
        lists = {"conda-forge": source.specs, "solved with": source.solved_with, "constraints": source.constraints}
        return "; ".join(f"{label}: {', '.join(sorted(specs))}" for label, specs in lists.items() if specs)

    def read_resolution(self, directory: Path) -> Resolution:
        return Resolution([_pin(file, sha256) for file, sha256 in read_pins_file(directory).items()])

    @property
    def private_directory(self) -> str | None:
        # It is named after a package, because components may share a prefix.
        return f"private/{package_name(self.source.specs[0])}" if self.source.group else None

    @property
    def _package_arguments(self) -> tuple[str, ...]:
        """The arguments that tell the install script which packages to install. They are part of the cache key."""
        source = self.source
        arguments = [f"{pin.file}#{pin.sha256}" for pin in source.pins] or [
            *source.specs,
            *(f"--constraint={spec}" for spec in source.constraints),
            *(f"--provided={spec}" for spec in source.solved_with),
        ]
        if self.private_directory:
            arguments.append(f"--private={self.private_directory}")
            arguments += [f"--public={package_name(spec)}" for spec in source.specs]
        return tuple(arguments)

    def cache_key(self, context: FetchContext) -> object:
        return context.stage.install_at, self._package_arguments, context.system.platform

    def fetch(self, directory: Path, context: FetchContext) -> None:
        arguments = [context.stage.install_at, _SUBDIRS[context.system.platform], *self._package_arguments]

        def install(channel: str) -> None:
            env = {"RATTLER_CACHE_DIR": str(context.cache.directory("conda")), "HPCBUILD_CONDA_FORGE": channel}
            argv: process.Argv = [sys.executable, INSTALL_SCRIPT, directory, *arguments]
            result = process.run_unchecked(argv, env=env, timeout=3600)
            if result.returncode:
                process.raise_if_disk_full(result.stderr, context.cache.root)
                hint = "Check the package specs, or set a `conda-forge` mirror in hpcbuild.toml."
                raise BuildError(result.stderr.strip()[-2000:], hint)

        try_in_order(context.mirrors.get("conda-forge") or ["conda-forge"], install)
        # A binary that was relocated to another prefix keeps its size and time, so BuildKit would reuse a stale copy.
        # All other files are hard links into the package cache.
        for path in (directory / entry for entry in walk(directory)):
            if path.lstat().st_nlink == 1:
                os.utime(path, follow_symlinks=False)

    def client_stage(self, context: RenderContext) -> Stage:
        steps: list[Step] = [
            PIP_SETTINGS,
            run_with_index(f"python3 -m pip install --target={WORK_DIR}/rattler 'py-rattler==0.30.*'"),
            Write(_SCRIPT_IN_STAGE, INSTALL_SCRIPT.read_text(encoding="utf-8")),
        ]
        is_too_old = Version(context.system.distro.python) < _RATTLER_MIN_PYTHON
        return context.client_stage("conda", ["python3-pip"], steps, distro=DISTROS["debian12"] if is_too_old else None)

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        python = Shell(f"PYTHONPATH={WORK_DIR}/rattler python3")
        arguments = [context.install_at, _SUBDIRS[context.system.platform], *self._package_arguments]
        return [run_with_index(command(python, _SCRIPT_IN_STAGE, SOURCE_DIR, *arguments))]

    def unpack_commands(self, mounted: str, directory: str) -> list[str]:
        return [*unpack_commands(mounted, directory), f"rm -f {directory}/{PINS_FILE}"]


def as_group_member(source: Source | None) -> Conda | None:
    """Return the source if it is a conda source that is solved together with a group."""
    return source if isinstance(source, Conda) and source.group else None


def package_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2].strip())[0]


def _pin(file: str, sha256: str) -> Pin:
    name, version, _build = package_stem(file).rsplit("-", 2)
    return Pin(name, version, file, sha256)
