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
    """Return `tar` or `zip` if the file name is that of an archive, and None otherwise."""
    return "zip" if _ZIP.search(name) else "tar" if _TAR.search(name) else None


def package_stem(path: str) -> str:
    """Return the file name of a Python or conda package, without its directory and extension."""
    return _PACKAGE_EXTENSION.sub("", path.rpartition("/")[2])


class Defect(NamedTuple):
    description: str
    may_be_login_page: bool = False


def find_defect(file: Path, name: str, content_type: str) -> Defect | None:
    """Return a description of the file if it is not the kind of file that `name` implies."""
    with file.open("rb") as stream:
        start = stream.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    is_html = start.startswith((b"<!doctype html", b"<html")) or (content_type.startswith(_HTML) and start[:1] == b"<")
    if is_html and mimetypes.guess_type(name)[0] != _HTML:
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
    zipfile.ZipFile(file).close()  # the central directory is at the end, so this detects truncation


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
