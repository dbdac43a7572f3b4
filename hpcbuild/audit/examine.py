"""Looks at one file, and keeps what the rules need of it."""

import re
import shutil
from io import BytesIO
from typing import IO

from hpcbuild.audit.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.elf import CUBIN, MAGIC, read_elf
from hpcbuild.audit.tree import PLAIN, File
from hpcbuild.util.temporary import temporary_directory

STATIC_ARCHIVE = b"!<arch>\n"
_SETTINGS = re.compile(r"/ld\.so\.|/share/hpcbuild/|^/etc/(.*\.conf|environment)$|^/\.singularity\.d/")
_LOOSE_GPU_CODE = (".cubin", ".fatbin", ".ptx")
_LARGEST_IN_MEMORY = 16 << 20


def examine(path: str, stream: IO[bytes], size: int, modified: int = 0, *, seekable: bool = False) -> File:
    head = stream.read(len(STATIC_ARCHIVE))
    if head.startswith(MAGIC):
        if seekable:
            return _binary(stream, size, modified)
        if size <= _LARGEST_IN_MEMORY:
            return _binary(BytesIO(head + stream.read(size)), size, modified)
        with temporary_directory() as directory, (directory / "binary").open("w+b") as copy:
            copy.write(head)
            shutil.copyfileobj(stream, copy, 1 << 20)
            return _binary(copy, size, modified)
    if head == STATIC_ARCHIVE:
        return File(unread="static archives")
    if path.endswith(_LOOSE_GPU_CODE):
        return File(unread="files of GPU code that a program loads itself")
    if _SETTINGS.search(path) and size <= _LARGEST_IN_MEMORY:
        return File(content=head + stream.read(size), size=size, modified=modified)
    return PLAIN


def link(target: str, modified: int = 0) -> File:
    return File(link=target, size=len(target.encode(errors="surrogateescape")), modified=modified)


def _binary(stream: IO[bytes], size: int, modified: int) -> File:
    try:
        elf = read_elf(BoundedReader(stream, size))
    except CorruptError as damage:
        return File(damage=str(damage), size=size, modified=modified)
    if elf.machine == CUBIN:
        return File(unread="files of GPU code that a program loads itself")
    has_lto_ir = elf.gpu_code and elf.gpu_code.has_lto_ir
    return File(elf=elf, unread="files' LTO IR" if has_lto_ir else None, size=size, modified=modified)
