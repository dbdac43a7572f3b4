"""Prunes one shared library or program."""

from pathlib import Path
from typing import BinaryIO, Dict, List, NamedTuple, Optional

from . import marker
from .elf import MAGIC, Elf, UnsupportedError
from .fatbins import LINKED, RELOCATABLE, Fatbin, read_fatbins
from .layout import Layout
from .packing import pack
from .references import find_references
from .selection import count_emptied, require_device_linked, select_linked, select_relocatable
from .verification import verify
from .writer import write_file

_ET_EXEC, _ET_DYN = 2, 3


class Result(NamedTuple):
    """What happened to a file with GPU code. The field names are keys of the JSON output."""

    path: str
    original_size: int
    size: int
    reason: Optional[str] = None  # why it was left unchanged


def prune_binary(source: Path, destination: Path, sm: str, name: str) -> Optional[Result]:
    """Return None if `source` has no GPU code. `destination` exists afterwards only if the result has no `reason`."""
    size = source.stat().st_size
    with source.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return None
        try:
            elf = Elf(file)
            fatbins = {section: read_fatbins(elf, section) for section in (LINKED, RELOCATABLE)}
            if not any(fatbins.values()):
                return None
            with destination.open("w+b") as output:
                _prune(elf, fatbins, output, sm)
        except UnsupportedError as error:
            if destination.exists():
                destination.unlink()
            return Result(name, size, size, str(error))
    return Result(name, size, destination.stat().st_size)


def _prune(elf: Elf, fatbins: Dict[str, List[Fatbin]], output: BinaryIO, sm: str) -> None:
    if elf.header.kind not in (_ET_EXEC, _ET_DYN):
        raise UnsupportedError("it is an object file, which NVIDIA's nvprune can prune")
    elf.require_consistent()
    gpus = sorted({int(each.rstrip("af")) for each in sm.split(",")})
    references = find_references(elf)
    require_device_linked(fatbins[LINKED], fatbins[RELOCATABLE], references.device_linked, gpus)
    kept = {LINKED: select_linked(fatbins[LINKED], gpus), RELOCATABLE: select_relocatable(fatbins[RELOCATABLE], gpus)}
    addresses = [fatbin.address for section in kept.values() for fatbin in section]
    fixed = references.fixed(addresses)
    sections = [pack(elf.by_name[name], kept[name], fixed) for name in kept if kept[name]]
    layout = Layout(elf, sections)
    if not any(fatbin.has_code_for(gpu) for fatbin in kept[LINKED] for gpu in gpus):
        raise UnsupportedError(f"it has no code for SM {sm}")
    moved = dict(zip(addresses, (fatbin.address for packed in sections for fatbin in packed.fatbins)))
    pointers = [(offset, moved[address]) for offset, address in references.pointers]
    write_file(elf, output, sections, layout, pointers, _marker(elf, fatbins, kept, sm))
    output.flush()
    verify(elf, output, gpus)


def _marker(elf: Elf, fatbins: Dict[str, List[Fatbin]], kept: Dict[str, List[Fatbin]], sm: str) -> marker.Marker:
    """Describe the original, which for a file that was pruned before is the first one."""
    section = elf.by_name.get(marker.SECTION)
    try:
        earlier = marker.decode_marker(elf.read(section.offset, min(section.size, 4096))) if section else None
    except ValueError:
        raise UnsupportedError(f"the section {marker.SECTION} is invalid") from None
    record = earlier or marker.Marker(sm, elf.size, elf.sha256(0, elf.size).hex(), 0, 0)
    has_relocatable_code = any(fatbin.entries for fatbin in kept[RELOCATABLE])
    emptied = {name: count_emptied(fatbins[name], kept[name]) for name in kept}
    return record._replace(
        sm=sm,
        emptied_linked=record.emptied_linked + emptied[LINKED],
        emptied_relocatable=record.emptied_relocatable + emptied[RELOCATABLE] if has_relocatable_code else 0,
    )
