"""Wheels for pip requirements. The image's Python must select them, so they are always fetched in the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from hpcbuild.model.sources import Pin, Wheels
from hpcbuild.model.stages import PINS_FILE, Stage, Step, Write
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.filetypes import package_stem
from hpcbuild.sources.handler import PackagesHandler, Resolution, StableRepr, mkdir_and_cd, read_pins_file
from hpcbuild.sources.pip_client import PIP, pip_client_stage, python_suffix, run_with_index
from hpcbuild.util.quoting import command


class Handler(PackagesHandler[Wheels]):
    source_class = Wheels
    runs_pip = True

    def for_python(self, version: str) -> Wheels:
        return replace(self.source, python=version)

    @property
    def requirements(self) -> Sequence[str]:
        return self.source.requirements

    @property
    def _has_url_requirement(self) -> bool:
        """A lock file contains no URLs, so it cannot pin a requirement of the form `NAME @ URL`."""
        return any("@" in requirement for requirement in self.source.requirements)

    @property
    def lock_key(self) -> str:
        requirements = [
            text.partition("@")[0].strip() + " by URL" if "@" in text else text for text in self.source.requirements
        ]
        return f"wheels: {', '.join(sorted(requirements))}{python_suffix(self.source.python)}"

    def read_resolution(self, directory: Path) -> Resolution:
        if self._has_url_requirement:
            return Resolution()
        return Resolution([_pin(file, sha256) for file, sha256 in read_pins_file(directory).items()])

    def accepts(self, resolution: Resolution) -> bool:
        return self._has_url_requirement or super().accepts(resolution)

    def unpinned_reasons(self, resolution: Resolution) -> Iterable[str]:
        if self._has_url_requirement:
            return ["a requirement names a URL"]
        without_wheel = [pin.name for pin in resolution.files if not pin.file.endswith(".whl")]
        return [f"the tools that build {package}, which has no wheel" for package in without_wheel]

    def cache_key(self, context: FetchContext) -> object:
        unpinned_key = StableRepr("Wheels", requirements=self.source.requirements, pins=())
        return self.pins_cache_key() if self.is_pinned else unpinned_key, context.python_key(self.source.python)

    def client_stage(self, context: RenderContext) -> Stage:
        return pip_client_stage(context)

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        pins = "".join(f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in self.source.pins)
        directory = context.directory
        downloads, requirements = f"{directory}.files", f"{directory}.txt"
        # pip is downloaded with the requirements, so that the pip which installs them is pinned too.
        arguments = ("--no-deps", "-r", requirements) if pins else ("pip", *self.source.requirements)
        run = run_with_index(
            mkdir_and_cd(downloads),
            command(PIP, "download", *arguments),
            f"{PIP} wheel --no-deps --wheel-dir={directory} ./*",
            f"python3 -m zipfile -e pip-*.whl {directory}/.tools",
            f"sha256sum -- * >{directory}/{PINS_FILE}",
        )
        return [Write(requirements, pins), run] if pins else [run]


def _pin(file: str, sha256: str) -> Pin:
    from packaging.utils import canonicalize_name

    stem = package_stem(file)
    name, version = stem.split("-")[:2] if file.endswith(".whl") else stem.rsplit("-", 1)
    return Pin(canonicalize_name(name), version, file, sha256)
