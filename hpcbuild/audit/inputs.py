"""Opens whatever a user names: an image in an engine, an archive, a SIF file, a folder, a wheel, or one file."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hpcbuild.audit.bounded_reader import CorruptError
from hpcbuild.audit.elf import MAGIC
from hpcbuild.audit.examine import STATIC_ARCHIVE, examine, link
from hpcbuild.audit.squashfs import config_in, is_squashed, read_squashed
from hpcbuild.audit.subject import Subject
from hpcbuild.audit.tree import PLAIN, File, Tree, absolute
from hpcbuild.util.errors import ConfigError, PrerequisiteError
from hpcbuild.util.limits import ExtractionLimit

if TYPE_CHECKING:
    from hpcbuild.engines.protocol import Engine

_KINDS = "audit takes an image, a Docker or OCI archive, a SIF file, a folder, a wheel, or an ELF library or program."
_NOT_FILES = ("/dev", "/proc", "/sys")


def read_target(target: str, platform: str, engine_with: Callable[[str], "Engine"]) -> Subject:
    if target and Path(target).exists():
        return read_path(Path(target), platform)
    if not target or target.startswith(("/", ".", "~")) or target.endswith((".so", ".tar", ".gz", ".whl", ".sqsh")):
        raise ConfigError(f"there is no file or folder '{target}'", "Check the path.")
    try:
        return read_image(engine_with(target), target, platform)
    except PrerequisiteError as lack:
        raise PrerequisiteError(f"'{target}' is no file, and {lack.message}", lack.hint) from None


def read_image(engine: "Engine", reference: str, platform: str) -> Subject:
    from hpcbuild.audit.images import read_archive

    with engine.save(reference) as saved:
        return read_path(saved, platform) if isinstance(saved, Path) else read_archive(reference, saved, platform)


def read_path(path: Path, platform: str) -> Subject:
    try:
        if (path / "oci-layout").is_file():
            return _read_oci_directory(path, platform)
        if not path.is_dir():
            return _read_file(path, platform)
        tree = _read_directory(path)
        return Subject(str(path), tree, config_in(tree), prefix=str(path))
    except PermissionError as error:
        raise ConfigError(f"cannot read {error.filename or path}: {error.strerror}", "Check its rights.") from None


def _read_file(path: Path, platform: str) -> Subject:
    name = str(path)
    with path.open("rb") as stream:
        head = stream.peek(64)
        if head.startswith(MAGIC) and stream.seekable():
            return _one_file(path, examine("", stream, path.stat().st_size, seekable=True))
        if head.startswith(STATIC_ARCHIVE):
            raise ConfigError(f"{name} is a static archive", "Audit the library or program that it is linked into.")
        if is_squashed(head):
            return read_squashed(path, _read_directory)
        if head.startswith(b"PK") or path.suffix == ".whl":
            return _read_wheel(path)
        from hpcbuild.audit.images import read_archive

        try:
            return read_archive(name, stream, platform)
        except CorruptError as fault:
            if re.search(r"\.so(\.[0-9]+)*$", path.name):
                return _one_file(path, File(damage="it is not an ELF file"))
            if ".tar" in path.suffixes or path.suffix == ".tgz":
                return Subject(name, Tree(), damage={name: str(fault)})
            raise ConfigError(f"{name} is nothing that can be audited", _KINDS) from None


def _one_file(path: Path, file: File) -> Subject:
    tree = Tree()
    tree.add(path.name, file)
    return Subject(str(path), tree, prefix=str(path.parent))


def _read_directory(root: Path) -> Tree:
    tree, waiting = Tree(), [""]
    while waiting:
        directory = waiting.pop()
        tree.add(directory, None)
        try:
            entries = list(os.scandir(f"{root}{directory}"))
        except OSError:
            if not directory:
                raise
            tree.add(directory, File(unread="files and folders that could not be opened"))
            continue
        for entry in entries:
            path = f"{directory}/{entry.name}"
            if not entry.is_dir(follow_symlinks=False):
                tree.add(path, _read_entry(path, Path(entry)))
            elif not (path in _NOT_FILES and os.path.ismount(entry)):
                waiting.append(path)
    return tree


def _read_entry(name: str, path: Path) -> File:
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return link(str(path.readlink()), int(status.st_mtime))
        if not stat.S_ISREG(status.st_mode):
            return PLAIN
        with path.open("rb") as stream:
            return examine(name, stream, status.st_size, int(status.st_mtime), seekable=True)
    except OSError:
        return File(unread="files and folders that could not be opened")


def _read_oci_directory(root: Path, platform: str) -> Subject:
    from hpcbuild.audit.images import Parts

    parts = Parts()
    for path in filter(Path.is_file, [root / "index.json", *root.glob("blobs/*/*")]):
        with path.open("rb") as stream:
            parts.add(f"/{path.relative_to(root)}", stream)
    return parts.assemble(str(root), platform)


def _read_wheel(path: Path) -> Subject:
    import zipfile

    from hpcbuild.audit.archives import as_damage

    tree, damage, unpacking = Tree(), {}, ExtractionLimit()
    try:
        with as_damage(), zipfile.ZipFile(path) as wheel:
            for entry in wheel.infolist():
                unpacking.add(entry.file_size)
                if entry.header_offset < 0:
                    raise CorruptError("an entry lies outside it")
                if not entry.is_dir():
                    with wheel.open(entry) as stream:
                        tree.add(entry.filename, examine(absolute(entry.filename), stream, entry.file_size))
    except (CorruptError, zipfile.BadZipFile, NotImplementedError, RuntimeError, IndexError) as fault:
        damage = {str(path): str(fault)}
    return Subject(str(path), tree, damage=damage, prefix="")
