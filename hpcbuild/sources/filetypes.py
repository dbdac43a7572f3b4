"""Checks that a download with no checksum is a complete file of the expected kind."""

import lzma
import mimetypes
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

_HTML = "text/html"
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)$")

_ZIP = re.compile(r"\.(zip|whl)$")
_PACKAGE_EXTENSION = re.compile(r"\.(whl|zip|conda|tgz|tar(\.\w+)?)$")


def archive_format(name: str) -> str | None:
    """`tar` or `zip`, for a file that is unpacked."""
    return "zip" if _ZIP.search(name) else "tar" if _TAR.search(name) else None


def package_stem(path: str) -> str:
    """Return the file name of a Python or conda package, without its directory and extension."""
    return _PACKAGE_EXTENSION.sub("", path.rpartition("/")[2])


class Defect(NamedTuple):
    description: str
    may_be_login_page: bool = False


def defect_of(file: Path, name: str, content_type: str) -> Defect | None:
    """Describe what the file is, if it is not the kind of file that `name` implies."""
    with file.open("rb") as stream:
        start = stream.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    is_page = start.startswith((b"<!doctype html", b"<html")) or (content_type.startswith(_HTML) and start[:1] == b"<")
    if is_page and mimetypes.guess_type(name)[0] != _HTML:
        return Defect("an HTML page, such as a login page", may_be_login_page=True)
    if not file.stat().st_size:
        return Defect("an empty file")
    if format := archive_format(name):
        try:
            _read_zip(file) if format == "zip" else _read_tar(file)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError):
            return Defect(f"a file that is not a complete {format} archive")
    return None


def _read_zip(file: Path) -> None:
    zipfile.ZipFile(file).close()  # its directory is at the end


def _read_tar(file: Path) -> None:
    with tarfile.open(file) as archive:
        archive.getmembers()
        # tarfile accepts an archive that stops between two members, and never reads a compressor's checksum.
        assert archive.fileobj
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        while archive.fileobj.read(1 << 20):
            pass
