"""Copies a wheel, pruning one library at a time."""

import copy
import shutil
import zipfile
from pathlib import Path
from typing import IO

from hpcbuild.audit.formats.bounded_reader import CorruptError
from hpcbuild.audit.reading.archives import translate_read_errors
from hpcbuild.pruner import record
from hpcbuild.pruner.binary import Result, prune_binary
from hpcbuild.pruner.elf import MAGIC
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.limits import ExtractionLimit
from hpcbuild.util.temporary import temporary_directory

_SIGNATURES = (".dist-info/RECORD.jws", ".dist-info/RECORD.p7s")  # they sign the original RECORD


def prune_wheel(source: Path, destination: Path, sm: str) -> list[Result]:
    try:
        with translate_read_errors(), zipfile.ZipFile(source) as wheel, zipfile.ZipFile(destination, "w") as output:
            results = _copy_members(wheel, output, sm, destination.parent)
    except (CorruptError, zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise ConfigError(f"{source} is not a valid wheel: {error}", "Download or build it again.") from None
    if all(result.reason for result in results):
        shutil.copyfile(source, destination)
    return results


def _copy_members(wheel: zipfile.ZipFile, output: zipfile.ZipFile, sm: str, parent: Path) -> list[Result]:
    # A vendored package has its own RECORD, further down.
    records = [m for m in wheel.infolist() if m.filename.endswith(".dist-info/RECORD") and m.filename.count("/") == 1]
    if len(records) != 1:
        raise CorruptError(f"it has {len(records)} RECORD files")
    limit = ExtractionLimit()
    for member in wheel.infolist():
        limit.add(member.file_size)
    results, changes = [], {}
    for member in wheel.infolist():
        if member in records or member.filename.endswith(_SIGNATURES):
            continue
        with wheel.open(member) as stream:
            if not stream.peek(len(MAGIC)).startswith(MAGIC):  # type: ignore[attr-defined]
                _add(output, member, stream)
                continue
            with temporary_directory(parent) as directory:
                original, pruned = directory / "original", directory / "pruned"
                with original.open("wb") as file:
                    shutil.copyfileobj(stream, file)
                if result := prune_binary(original, pruned, sm, member.filename):
                    results.append(result)
                if pruned.exists():
                    changes[member.filename] = record.hash_and_size(pruned)
                with (pruned if pruned.exists() else original).open("rb") as content:
                    _add(output, member, content)
    output.writestr(copy.copy(records[0]), record.updated(wheel.read(records[0]), changes))
    return results


def _add(output: zipfile.ZipFile, member: zipfile.ZipInfo, content: IO[bytes]) -> None:
    """Keep the member's mode, time and compression method."""
    with output.open(copy.copy(member), "w") as stream:
        shutil.copyfileobj(content, stream)
