"""Decides which entries each fatbin of a file keeps."""

from typing import List, Sequence, Set

from .elf import UnsupportedError
from .fatbins import Entry, Fatbin
from .targets import CUBIN, best_for, loads_on, needed

# The audit ignores a fatbin without kernels, and assumes that an entry above this size has some.
_MAX_EMPTY_ENTRY_BYTES = 64 << 10


def select_linked(fatbins: Sequence[Fatbin], gpus: Sequence[int]) -> List[Fatbin]:
    return [_select(fatbin, gpus) for fatbin in fatbins]


def select_relocatable(fatbins: Sequence[Fatbin], gpus: Sequence[int]) -> List[Fatbin]:
    """Empty the inputs of the device linker, unless they show that its output lacks some of them for a GPU."""
    if any(len({fatbin.has_code_for(gpu) for fatbin in fatbins}) > 1 for gpu in gpus):
        return [_select(fatbin, gpus) for fatbin in fatbins]
    return [Fatbin(fatbin.address, []) for fatbin in fatbins]


def require_device_linked(
    linked: Sequence[Fatbin], relocatable: Sequence[Fatbin], device_linked: Set[int], gpus: Sequence[int]
) -> None:
    """Refuse a file whose relocatable code the driver needs, because the device linker wrote no cubin for a GPU."""
    outputs = [fatbin for fatbin in linked if fatbin.address in device_linked]
    for gpu in gpus:
        is_linked = outputs and all(any(t.kind == CUBIN for t in best_for(f.targets, gpu)) for f in outputs)
        if not is_linked and any(loads_on(target, gpu) for fatbin in relocatable for target in fatbin.targets):
            raise UnsupportedError(f"its relocatable code has not been linked for SM {gpu}")


def count_emptied(before: Sequence[Fatbin], after: Sequence[Fatbin]) -> int:
    return sum(bool(old.entries) and not new.entries for old, new in zip(before, after))


def _select(fatbin: Fatbin, gpus: Sequence[int]) -> Fatbin:
    targets = needed(fatbin.targets, gpus)
    kept = [entry for entry in fatbin.entries if entry.target in targets]
    # If a GPU has no code here, the audit must still be able to tell whether that GPU misses any kernels.
    if all(map(fatbin.has_code_for, gpus)) or _surely_has_kernels(kept or fatbin.entries):
        return Fatbin(fatbin.address, kept)
    return fatbin


def _surely_has_kernels(entries: Sequence[Entry]) -> bool:
    return any(entry.uncompressed_size > _MAX_EMPTY_ENTRY_BYTES for entry in entries)
