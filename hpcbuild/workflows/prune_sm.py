"""Writes a copy of a library, a wheel or a directory without the code for other GPUs."""

import os
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.config.project import Project
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.pruner.binary import Result, prune_binary
from hpcbuild.pruner.directory import prune_directory
from hpcbuild.pruner.elf import MAGIC
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path
from hpcbuild.util.temporary import temporary_directory
from hpcbuild.workflows.prune_wheel import prune_wheel


@dataclass(frozen=True)
class PrunedCopy:
    path: Path
    sm: Sequence[str]
    original_size: int
    size: int
    files: Sequence[Result]  # those that have GPU code


def run_prune_sm(source: Path, sm: str, output: Path) -> PrunedCopy:
    gpus = parse_sm_list(sm, lambda: Project.find(Path.cwd()).hardware)
    if not (source.is_dir() or source.is_file()):
        raise ConfigError(f"there is no file or directory '{source}'", "Check the path.")
    prune = _prune_directory if source.is_dir() else prune_wheel if source.suffix == ".whl" else _prune_file
    # pip reads a wheel's name and version from its file name, so any other name is taken for a directory.
    if source.is_file() and (output.is_dir() or (prune is prune_wheel and output.suffix != ".whl")):
        output /= source.name
    target = output.resolve()
    existing = next(path for path in (target, *target.parents) if path.exists())
    if target.is_relative_to(source.resolve()):
        raise ConfigError(f"writing {output} would change the input {source}", "Specify another path with -o.")
    if not (_is_replaceable(target, source) if existing == target else existing.is_dir()):
        raise ConfigError(f"{display_path(existing)} already exists", "Remove it, or specify another path with -o.")
    with temporary_directory(target.parent if existing == target else existing) as directory:
        files = prune(source, directory / target.name, str(gpus))
        target.parent.mkdir(parents=True, exist_ok=True)
        (directory / target.name).replace(target)
    return PrunedCopy(output, [*map(str, gpus)], _size(source), _size(output), files)


def _is_replaceable(target: Path, source: Path) -> bool:
    return target.is_file() if source.is_file() else target.is_dir() and not any(target.iterdir())


def _prune_file(source: Path, copy: Path, sm: str) -> list[Result]:
    with source.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise ConfigError(
                f"{source} is not a 64-bit ELF file",
                "Pass a shared library, a program, a wheel or a directory. For a static archive, use NVIDIA's nvprune.",
            )
    result = prune_binary(source, copy, sm, source.name)
    if not copy.exists():
        shutil.copyfile(source, copy)
    shutil.copymode(source, copy)
    return [result] if result else []


def _prune_directory(source: Path, copy: Path, sm: str) -> list[Result]:
    process.run(["cp", "-a", source.resolve(), copy])  # unlike copytree, it keeps hard links
    for directory in (Path(path) for path, _, _ in os.walk(copy)):
        directory.chmod(directory.stat().st_mode | stat.S_IWUSR)
    return list(prune_directory(copy, sm))


def _size(path: Path) -> int:
    """A file with several hard links counts once."""
    if path.is_file():
        return path.stat().st_size
    statuses = (Path(directory, name).lstat() for directory, _, names in os.walk(path) for name in names)
    return sum({(status.st_dev, status.st_ino): status.st_size for status in statuses}.values())
