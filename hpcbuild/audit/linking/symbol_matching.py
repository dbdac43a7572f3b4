"""Matches imports with exports by name and version, as glibc's `check_match` does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from zlib import crc32

from hpcbuild.audit.formats.symbol_reader import VERSYM_HIDDEN
from hpcbuild.audit.formats.symbols import Symbols

_FIRST_VERSION = 2


def defined_imports(files: Mapping[str, Symbols], others: Iterable[str]) -> dict[str, set[str]]:
    """Return the symbols that each file defines, out of `others` and the imports of all files."""
    imports = set(others)
    for symbols in files.values():
        imports |= symbols.imports
    by_export: dict[tuple[int, str | None], list[str]] = defaultdict(list)
    for symbol in imports:
        name, _, version = symbol.rpartition("@")
        name_hash = crc32(name.encode(errors="surrogateescape"))
        by_export[name_hash, version].append(symbol)
        by_export[name_hash, None].append(symbol)
    wanted = {name_hash for name_hash, _ in by_export}
    return {
        path: {symbol for export in set(_exports(symbols, wanted)) for symbol in by_export.get(export, ())}
        for path, symbols in files.items()
    }


def _exports(symbols: Symbols, wanted: set[int]) -> Iterator[tuple[int, str | None]]:
    """Yield each wanted hash that is exported, with each version that it satisfies. None stands for any version."""
    hashes, indexes = memoryview(symbols.exports).cast("I"), memoryview(symbols.export_versions).cast("H")
    for number in compress(range(len(hashes)), map(wanted.__contains__, hashes)):
        version = symbols.versions.get(indexes[number] & ~VERSYM_HIDDEN) if indexes else None
        yield hashes[number], version
        # An import without a version gets the default version, or the library's first one.
        if version and (not indexes[number] & VERSYM_HIDDEN or indexes[number] == VERSYM_HIDDEN | _FIRST_VERSION):
            yield hashes[number], ""
