"""Reads the entrypoint, command, working directory and labels of an image that is on this machine."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.sif import is_sif, is_squashfs_image, json_document, squashfs_offset
from hpcbuild.engines.table import ENGINES
from hpcbuild.model.image_config import ImageConfig
from hpcbuild.model.start_scripts import ReadFile, parse_runscript, read_root_config, with_labels
from hpcbuild.sources.cache import Cache
from hpcbuild.util import process
from hpcbuild.util.errors import HpcbuildError

_FILE_SUFFIXES = (".sif", ".sqsh", ".squashfs")
_UNREADABLE = (CorruptError, HpcbuildError, OSError, RuntimeError, ValueError)


def read_image_config(reference: str) -> ImageConfig | None:
    """Read a SIF file, a sandbox directory, a squashfs file, or an image that Docker or Podman already has.

    Return None if that is not possible, as for a file that is only on the cluster. This never pulls an image.
    """
    with suppress(*_UNREADABLE):
        path = Path(reference)
        if (path / ".singularity.d").is_dir():
            return read_root_config(partial(_read_sandbox_file, path))
        if path.is_file():
            with path.open("rb") as file:
                if is_squashfs_image(head := file.read(64)):
                    reader = BoundedReader(file, path.stat().st_size)
                    read = partial(_read_squashfs_file, path, squashfs_offset(reader))
                    return _read_sif(reader, read) if is_sif(head) else read_root_config(read)
        if not (reference.startswith(("/", ".", "~")) or reference.endswith(_FILE_SUFFIXES)):
            return _read_from_engines(reference.removeprefix("docker://").replace("#", "/"))  # enroot writes HOST#NAME
    return None


def _read_sif(file: BoundedReader, read: ReadFile) -> ImageConfig | None:
    """Prefer the copy of the runscript and labels that is outside the file system, because it needs no unsquashfs."""
    document = json_document(file, "oci-config.json")
    source = ImageConfig.from_oci(json.loads(document)) if document else None
    match json.loads(json_document(file, "inspect-metadata.json") or "{}"):
        case {"data": {"attributes": {"runscript": str(runscript), "labels": labels}}}:
            return with_labels(parse_runscript(runscript, source), labels)
    return read_root_config(read, source)


def _read_sandbox_file(root: Path, name: str) -> str | None:
    file = (root / name[1:]).resolve()  # an absolute link would lead to a file of the host
    return file.read_text(encoding="utf-8") if file.is_relative_to(root.resolve()) and file.is_file() else None


def _read_squashfs_file(image: Path, offset: int, name: str) -> str | None:
    argv: process.Argv = [process.squashfs_tool("unsquashfs"), "-offset", str(offset), "-cat", image.absolute(), name]
    result = process.run_unchecked(argv, timeout=30)
    return None if result.returncode else result.stdout


def _read_from_engines(name: str) -> ImageConfig | None:
    for entry in ENGINES.values():
        if entry.capabilities.tags:
            with suppress(*_UNREADABLE):
                engine = entry.load().connect(Cache.locate().root)
                if image := engine.image_id(name):
                    config = engine.config(image)
                    env = dict(variable.split("=", 1) for variable in config.get("Env") or () if "=" in variable)
                    return replace(ImageConfig.from_oci(config), env=env)
    return None
