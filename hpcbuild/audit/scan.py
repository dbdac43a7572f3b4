"""Extracts the metadata that the rules need from a single file."""

import re
import shutil
from io import BytesIO
from typing import IO

from hpcbuild.audit.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.elf import CUBIN, MAGIC, read_elf
from hpcbuild.audit.tree import OTHER_FILE, File
from hpcbuild.util.temporary import temporary_directory

STATIC_ARCHIVE_MAGIC = b"!<arch>\n"
_CONFIG_FILE = re.compile(r"/ld\.so\.|/share/hpcbuild/|^/etc/(.*\.conf|environment)$|^/\.singularity\.d/")
_GPU_CODE_SUFFIXES = (".cubin", ".fatbin", ".ptx")
_STANDALONE_GPU_CODE = "standalone cubin, fatbin and PTX files"
_MAX_IN_MEMORY_BYTES = 16 << 20


def scan_file(path: str, stream: IO[bytes], size: int, mtime: int = 0, *, seekable: bool = False) -> File:
    """Parse an ELF file, or keep the content of a configuration file. Other files are only classified."""
    head = stream.read(len(STATIC_ARCHIVE_MAGIC))
    if head.startswith(MAGIC):
        if seekable:
            return _scan_elf(stream, size, mtime)
        if size <= _MAX_IN_MEMORY_BYTES:
            return _scan_elf(BytesIO(head + stream.read(size)), size, mtime)
        with temporary_directory() as directory, (directory / "binary").open("w+b") as copy:
            copy.write(head)
            shutil.copyfileobj(stream, copy, 1 << 20)
            return _scan_elf(copy, size, mtime)
    if head == STATIC_ARCHIVE_MAGIC:
        return File(skipped_as="static archives")
    if path.endswith(_GPU_CODE_SUFFIXES):
        return File(skipped_as=_STANDALONE_GPU_CODE)
    if _CONFIG_FILE.search(path) and size <= _MAX_IN_MEMORY_BYTES:
        return File(content=head + stream.read(size), size=size, mtime=mtime)
    return OTHER_FILE


def symlink(target: str, mtime: int = 0) -> File:
    return File(link=target, size=len(target.encode(errors="surrogateescape")), mtime=mtime)


def _scan_elf(stream: IO[bytes], size: int, mtime: int) -> File:
    try:
        elf = read_elf(BoundedReader(stream, size))
    except CorruptError as error:
        return File(corruption=str(error), size=size, mtime=mtime)
    if elf.machine == CUBIN:
        return File(skipped_as=_STANDALONE_GPU_CODE)
    has_lto_ir = elf.gpu_code and elf.gpu_code.has_lto_ir
    return File(elf=elf, skipped_as="LTO IR" if has_lto_ir else None, size=size, mtime=mtime)
