"""Exports single layers from Docker's classic image store, where `docker save` copies all before it sends the first.

The daemon keeps each layer as a directory, and the rest of its tar archive in a tar-split file. Both are read through
read-only mounts of a container that is never started, so this also works with a remote daemon.
"""

import base64
import gzip
import hashlib
import json
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, cast

from hpcbuild.engines.docker_api import CHUNK_SIZE, Daemon
from hpcbuild.engines.docker_containers import DockerContainer
from hpcbuild.engines.layers import LayeredImage, is_small_part
from hpcbuild.engines.protocol import ContainerSpec
from hpcbuild.util.errors import BuildError

_MOUNTS = "/.hpcbuild-layers"
_FILE_ENTRY = 1  # in tar-split; the other entries are headers and padding


def save_layers(
    daemon: Daemon, data_root: str, image: LayeredImage, wanted: Collection[str], directory: Path
) -> list[Path]:
    # The daemon may refuse the mounts, and the layout of its data directory is not a stable interface.
    with suppress(BuildError, LookupError, ValueError, EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError):
        with daemon.session(f"inspect {image.id}") as client:
            details = client.inspect_image(image.id)
        positions = [*map(image.diff_ids.index, wanted)]
        contents, chain_ids, mounts = _layer_directories(details), _chain_ids(image.diff_ids), {}
        for n in positions:
            mounts[f"{_MOUNTS}/metadata/{n}"] = f"{data_root}/image/overlay2/layerdb/{chain_ids[n].replace(':', '/')}"
            mounts[f"{_MOUNTS}/files/{n}"] = contents[n]
        with DockerContainer.create(daemon, ContainerSpec(image.id, ["none"]), mounts) as container:
            with _download(container, "metadata", directory) as metadata:
                size = sum(int(metadata.open(f"metadata/{n}/size").read()) for n in positions)
                if not is_small_part(size, details["Size"]):
                    return []
                splits = {n: metadata.open(f"metadata/{n}/tar-split.json.gz").read() for n in positions}
            with _download(container, "files", directory) as files:
                for n, split in splits.items():
                    _assemble(map(json.loads, gzip.decompress(split).splitlines()), files, n, directory / str(n))
        return [directory / str(n) for n in positions]
    return []


def _layer_directories(details: Mapping[str, Any]) -> list[str]:
    """Return the directory of each layer, lowest first."""
    paths = details["GraphDriver"]["Data"] or {}
    return [*filter(None, [paths["UpperDir"], *paths.get("LowerDir", "").split(":")])][::-1]


def _chain_ids(diff_ids: Sequence[str]) -> list[str]:
    """Return the ID of each layer together with those below it, as the OCI image specification defines it."""
    return [*accumulate(diff_ids, lambda low, top: f"sha256:{hashlib.sha256(f'{low} {top}'.encode()).hexdigest()}")]


class _Files:
    """The regular files of a tar archive. tarfile would search all members for each name."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._members: dict[str, tarfile.TarInfo] = {}
        for member in archive:
            if member.isfile() or (member.islnk() and member.linkname in self._members):
                self._members[member.name] = member if member.isfile() else self._members[member.linkname]

    def open(self, name: str) -> IO[bytes]:
        return cast(IO[bytes], self._archive.extractfile(self._members[posixpath.normpath(name)]))


@contextmanager
def _download(container: DockerContainer, name: str, directory: Path) -> Iterator[_Files]:
    with container.archive(f"{_MOUNTS}/{name}") as stream, (directory / name).open("wb") as file:
        shutil.copyfileobj(stream, file, CHUNK_SIZE)
    with tarfile.open(directory / name, "r:", encoding="utf-8") as archive:
        yield _Files(archive)


def _assemble(entries: Iterable[Any], files: _Files, position: int, target: Path) -> None:
    """Write the original archive of a layer, byte for byte."""
    with target.open("wb") as layer:
        for entry in entries:
            if entry["type"] != _FILE_ENTRY:
                layer.write(base64.b64decode(entry["payload"] or ""))
            elif entry.get("size"):
                name = entry.get("name") or base64.b64decode(entry["name_raw"]).decode(errors="surrogateescape")
                shutil.copyfileobj(files.open(f"files/{position}/{name}"), layer, CHUNK_SIZE)
