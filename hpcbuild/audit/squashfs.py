"""Opens a SIF or enroot file. Its files are unpacked, and its environment is read from scripts that are never run."""

import errno
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from struct import Struct

from hpcbuild.audit.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.subject import Config, Subject
from hpcbuild.audit.tree import Tree
from hpcbuild.util import process
from hpcbuild.util.limits import ExtractionLimit
from hpcbuild.util.temporary import temporary_directory

MAGIC = b"hsqs"
_SIF_MAGIC_AT, _SIF_MAGIC = 32, b"SIF_MAGIC"
_SIF_TABLE = Struct("<88xqq")  # how many descriptors, and where
_DESCRIPTOR = Struct("<i?12xqq168xii376x")  # type, whether used, offset, size; file system and role of a partition
_PARTITION, _SQUASHFS, _PRIMARY = 0x4004, 1, 2

_SCRIPTS = "/.singularity.d/env"
_EXPORT = re.compile(r"(?m)^\s*export (\w+)=(.*)$")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::([-+])((?:\\.|[^}\\])*))?\}")


def is_squashed(head: bytes) -> bool:
    return head.startswith(MAGIC) or head.startswith(_SIF_MAGIC, _SIF_MAGIC_AT)


def read_squashed(path: Path, read_directory: Callable[[Path], Tree]) -> Subject:
    name = str(path)
    try:
        with path.open("rb") as file:
            offset = _offset(BoundedReader(file, path.stat().st_size))
    except CorruptError as damage:
        return Subject(name, Tree(), damage={name: str(damage)})
    unsquashfs, unpacking = [process.squashfs_tool("unsquashfs"), "-offset", str(offset)], ExtractionLimit()
    for size in re.findall(
        r"(?m)^-\S+ +\S+ +([0-9]+) ", process.run_unchecked([*unsquashfs, "-lln", path.absolute()]).stdout
    ):
        unpacking.add(int(size))
    with temporary_directory() as directory:
        flags = ["-no-progress", "-no-xattrs", "-no-exit-code", "-dest", f"{directory}/root"]
        done = process.run_unchecked([*unsquashfs, *flags, path.absolute()])
        if done.returncode:
            cause = " ".join(done.stderr.strip().splitlines()[-1:])
            if "No space left" in done.stderr:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return Subject(name, Tree(), damage={name: f"it cannot be unpacked ({cause})"})
        tree = read_directory(Path(directory, "root"))
    return Subject(name, tree, config_in(tree) or Config(_enroots_environment(tree)))


def _offset(file: BoundedReader) -> int:
    if file.read(0, len(MAGIC), "the header") == MAGIC:
        return 0
    count, start = file.unpack(_SIF_TABLE, 0, "the header")
    table = file.read(start, count * _DESCRIPTOR.size, "the table of parts")
    for kind, used, offset, size, system, role in _DESCRIPTOR.iter_unpack(table):
        if used and (kind, system, role) == (_PARTITION, _SQUASHFS, _PRIMARY):
            return file.part(offset, size, "its file system").start
    raise CorruptError("it has no squashfs root, or that is encrypted")


def config_in(tree: Tree) -> Config | None:
    """Of a Singularity image or sandbox."""
    scripts = [name for name in tree.names(_SCRIPTS) if name.startswith(("10-", "90-", "91-"))]
    if not tree.names(_SCRIPTS):
        return None
    env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    for name, word in _EXPORT.findall("\n".join(line for s in scripts for line in tree.lines(f"{_SCRIPTS}/{s}"))):
        env[name] = _value(word, env)
    try:
        labels = {
            name: str(value) for name, value in json.loads(tree.content("/.singularity.d/labels.json") or "{}").items()
        }
    except (ValueError, AttributeError):
        labels = {}
    return Config(env, labels)


def _value(word: str, env: dict[str, str]) -> str:
    """Of a shell word with quotes and plain variables."""

    def expand(match: re.Match[str]) -> str:
        if match["single"] is not None or match["escaped"]:
            return match["single"] or match["escaped"] or ""
        if match["double"] is not None:
            return _value(match["double"].replace("'", "\\'"), env)
        variable = _VARIABLE.fullmatch(match[0])
        if not variable:
            return ""
        known, other = env.get(variable[1] or variable[2], ""), _value(variable[4] or "", env)
        return (other if known else "") if variable[3] == "+" else known or other

    inside = rf"(?:\\.|{_VARIABLE.pattern}|[^\"\\])*"
    return re.sub(rf"'(?P<single>[^']*)'|\\(?P<escaped>.)|\"(?P<double>{inside})\"|{_VARIABLE.pattern}", expand, word)


def _enroots_environment(tree: Tree) -> dict[str, str]:
    return {
        name: value
        for name, equals, value in (line.partition("=") for line in tree.lines("/etc/environment"))
        if equals
    }
