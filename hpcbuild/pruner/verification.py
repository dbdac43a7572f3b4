"""Reads a pruned file again, and compares what the loader and the driver will see with the original."""

from typing import BinaryIO, Dict, List, Sequence, Set

from .elf import SHT_DYNAMIC, SHT_RELA, Elf, UnsupportedError
from .fatbins import LINKED, RELOCATABLE, Fatbin, read_fatbins
from .references import WRAPPERS, find_references, table_pointers
from .targets import Target, best_for


def verify(original: Elf, output: BinaryIO, gpus: Sequence[int]) -> None:
    try:
        pruned = Elf(output)
        pruned.require_consistent()
        _verify_sections(original, pruned)
        _verify_references(original, pruned, _verify_fatbins(original, pruned, gpus))
    except UnsupportedError as error:
        raise UnsupportedError(f"the pruned copy failed its verification: {error}") from None


def _verify_fatbins(original: Elf, pruned: Elf, gpus: Sequence[int]) -> Dict[int, int]:
    """Return the new address of each fatbin, by its old one."""
    new_addresses: Dict[int, int] = {}
    for name in (LINKED, RELOCATABLE):
        before, after = read_fatbins(original, name), read_fatbins(pruned, name)
        _require(len(before) == len(after), f"{name} has a different number of fatbins")
        is_used = name == LINKED or any(fatbin.entries for fatbin in after)
        for old, new in zip(before, after):
            new_addresses[old.address] = new.address
            is_identical = _digests(original, old, new.targets) == _digests(pruned, new, new.targets)
            _require(is_identical, "a kept cubin or PTX module has changed")
            for gpu in gpus if is_used else ():
                _require(best_for(old.targets, gpu) == best_for(new.targets, gpu), f"SM {gpu} would load other code")
    return new_addresses


def _digests(elf: Elf, fatbin: Fatbin, targets: Set[Target]) -> List[bytes]:
    return [elf.sha256(entry.offset, entry.size) for entry in fatbin.entries if entry.target in targets]


def _verify_sections(original: Elf, pruned: Elf) -> None:
    """The sections that have neither GPU code nor updated pointers must be unchanged."""
    addresses = {}
    for old, new in zip(original.loaded_sections, pruned.loaded_sections):
        name, addresses[old.address] = original.name_of(old), new.address
        if name not in (LINKED, RELOCATABLE, WRAPPERS) and old.kind not in (SHT_RELA, SHT_DYNAMIC):
            is_identical = original.sha256(old.offset, old.size) == pruned.sha256(new.offset, new.size)
            _require(is_identical, f"{name} has changed")
    expected = [addresses.get(address) for _, address in table_pointers(original)]
    _require([address for _, address in table_pointers(pruned)] == expected, "the loader would not find a table")


def _verify_references(original: Elf, pruned: Elf, new_addresses: Dict[int, int]) -> None:
    before, after = find_references(original), find_references(pruned)
    expected = [new_addresses[address] for _, address in before.pointers]
    _require([address for _, address in after.pointers] == expected, "a pointer does not lead to its fatbin")
    _require(all(new_addresses[address] == address for address in before.fixed(new_addresses)), "a fatbin has moved")


def _require(condition: bool, defect: str) -> None:
    if not condition:
        raise UnsupportedError(defect)
