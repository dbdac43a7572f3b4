"""One component's part of the image's Python environment: packages, and the build requirements in `build`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from hpcbuild.model.sources import Pin, PythonPackages, Source
from hpcbuild.model.stages import Stage, Step, Write
from hpcbuild.sources.contexts import FetchContext, RenderContext
from hpcbuild.sources.handler import Resolution, SourceHandler
from hpcbuild.sources.pip_client import PIP, or_from_default_index, pip_client_stage, run_with_index
from hpcbuild.util.quoting import command


class Handler(SourceHandler[PythonPackages]):
    source_class = PythonPackages
    updates_single_packages = True

    @property
    def lock_key(self) -> str:
        return self.source.request

    @property
    def is_pinned(self) -> bool:
        return self.source.pins is not None

    @property
    def _pins(self) -> Sequence[Pin]:
        return self.source.pins or ()

    @property
    def pinned_files(self) -> Sequence[Pin]:
        return () if self.source.is_tool else self._pins  # a bundle may have another release of a tool

    def declared_resolution(self) -> Resolution | None:
        return Resolution(self._pins) if self.is_pinned else None

    def read_resolution(self, directory: Path) -> Resolution:
        return Resolution(self._pins)

    def with_pin(self, resolution: Resolution) -> PythonPackages:
        return replace(self.source, pins=tuple(sorted(resolution.files)))

    def cache_key(self, context: FetchContext) -> object:
        return _cache_key(self._pins)

    def fetch(self, directory: Path, context: FetchContext) -> None:
        """Cache each file on its own too, so that a changed list downloads only what is new."""
        from concurrent.futures import ThreadPoolExecutor

        from hpcbuild.sources.package_index import download_pin

        def download(pin: Pin, directory: Path) -> None:
            transfer = replace(context.transfer, partial_file=context.cache.partial_download(_cache_key([pin])))
            download_pin(pin, self.source.requirements, directory / pin.file, transfer)

        def link(path: str, pin: Pin) -> None:
            key = _cache_key([replace(pin, builds="")])
            tree = context.cache.get_or_add(key, lambda directory: download(pin, directory), lambda tree: True)
            (directory / path).parent.mkdir(exist_ok=True)
            os.link(tree / "source" / pin.file, directory / path)

        pins = {_path(pin): pin for pin in self._pins}
        if len(pins) == 1:
            return download(self._pins[0], directory)
        with ThreadPoolExecutor(max_workers=8) as pool:
            list(pool.map(link, pins, pins.values()))
        return None

    def client_stage(self, context: RenderContext) -> Stage:
        return pip_client_stage(context)

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        requirements, by_sdist = self.source.requirements, attrgetter("builds")
        indexes = [f"--index-url={requirements.index}"] if requirements.index else []
        indexes += [f"--extra-index-url={url}" for url in requirements.indexes if url != requirements.index]
        indexes += [f"--find-links={url}" for url in requirements.find_links]
        files, commands = [], [f"mkdir -p {context.directory}"]
        # Two source distributions may need different versions of a build requirement, so each has its own list.
        for sdist, pins in groupby(sorted(self._pins, key=by_sdist), by_sdist):
            path = f"{context.directory}{sdist and f'.{sdist}'}.txt"
            files.append(Write(path, "".join(map(self._requirement_line, pins))))
            destination = f"--dest={context.directory}{sdist and '/build'}"
            download = command(
                PIP, "download", "--no-deps", "--ignore-requires-python", *indexes, destination, "-r", path
            )
            commands += or_from_default_index(download) if self.source.is_tool else [download]
        return [*files, run_with_index(*commands)]

    def _requirement_line(self, pin: Pin) -> str:
        url = self.source.requirements.url_of(pin.file)
        return f"{pin.name}{f' @ {url}' if url else f'=={pin.version}'} --hash=sha256:{pin.sha256}\n"


def _path(pin: Pin) -> str:
    return f"build/{pin.file}" if pin.builds else pin.file


def _cache_key(pins: Sequence[Pin]) -> object:
    return sorted((_path(pin), pin.sha256) for pin in pins)


def as_python_packages(source: Source | None) -> PythonPackages | None:
    return source if isinstance(source, PythonPackages) else None


def split_into_layers(source: PythonPackages) -> dict[str, PythonPackages]:
    """Return each layer by the name of its package, in order. The last one is shared, and has an empty name."""
    layers: dict[int, list[Pin]] = {}
    for pin in sorted(source.pins or (), key=lambda pin: (pin.layer, pin.builds)):
        layers.setdefault(pin.layer, []).append(pin)
    shared = layers.pop(0, [])
    named = {pins[0].name: pins for pins in layers.values()} | {"": shared}
    return {name: replace(source, pins=tuple(pins)) for name, pins in named.items()}
