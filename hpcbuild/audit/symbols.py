"""Reads the dynamic symbols that an ELF file imports and exports.

A library can export several hundred thousand long names, so only a 32-bit hash of each is kept. A collision can hide
an undefined symbol, but cannot make a defined one look undefined.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from struct import Struct
from zlib import crc32

from hpcbuild.audit.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.symbol_names import PREFIX_BYTES, prefix

_SYMBOL = Struct("<IBxH16x")  # the offset of the name, the binding and type, and the section
_GNU_HASH, _WORD = Struct("<III4x"), Struct("<I")
_RELOCATION_BYTES = 24

_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_STRSZ = 2, 4, 5, 6, 7, 8, 10
_DT_JMPREL, _DT_BIND_NOW, _DT_FLAGS = 23, 24, 30
_DT_GNU_HASH, _DT_VERSYM, _DT_RELACOUNT, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_DF_BIND_NOW, _DF_1_NOW = 8, 1
_STB_LOCAL, _STB_GLOBAL = 0, 1
_VER_NDX_GLOBAL, _FIRST_VERSION, _VERSYM_HIDDEN = 1, 2, 0x8000
_R_COPY = {"x86_64": 5, "aarch64": 1024, "powerpc64le": 19}

_WINDOW_BYTES, _MAX_STRING_TABLE_BYTES = 16 << 20, 512 << 20  # TensorFlow has a table of 100 MB
_MAX_NAME_BYTES = 1024  # longer names are cut off, so that a table without terminators takes linear time
_MAX_CHAIN_LENGTH = 1 << 16

ReaderAt = Callable[[int], BoundedReader]  # returns a reader that starts at a virtual address


@dataclass(frozen=True, slots=True)
class Symbols:
    """An import is written `name@version`, with an empty version if it has none. Weak imports are left out."""

    eager: str = ""  # the imports that are bound when the file is loaded, separated by NUL
    lazy: str = ""  # the functions that are bound at their first call, unless dlopen gets RTLD_NOW
    exports: bytes = b""  # an array of hashes
    prefixes: bytes = b""  # an array with the hashes of the prefixes of the exports that have no version
    cxx11_abi: bool | None = None  # the value of _GLIBCXX_USE_CXX11_ABI, if the names show it

    @property
    def imports(self) -> set[str]:
        return {*self.eager.split("\0"), *self.lazy.split("\0")} - {""}

    @property
    def lazy_imports(self) -> set[str]:
        return set(self.lazy.split("\0"))

    @property
    def export_hashes(self) -> Collection[int]:
        return array("I", self.exports)

    @property
    def prefix_hashes(self) -> Collection[int]:
        return array("I", self.prefixes)


def prefix_hash(name: str) -> int:
    """Return 0 for a name without a prefix."""
    return crc32(prefix(name).encode())


def matching_hashes(symbol: str) -> tuple[int, int]:
    """Return the hashes of the exports that satisfy an import: one without a version, and one with its version."""
    name, _, version = symbol.encode("latin-1", "replace").rpartition(b"@")
    return crc32(name), crc32(b"@" + version, crc32(name))


def defined_imports(files: Mapping[str, Symbols], others: Iterable[str]) -> dict[str, set[str]]:
    """Return the symbols that each file defines, out of `others` and the imports of all files."""
    imports = set(others)
    for symbols in files.values():
        imports |= symbols.imports
    by_hash = defaultdict(list)
    for symbol in imports:
        for key in matching_hashes(symbol):
            by_hash[key].append(symbol)
    return {
        path: {symbol for key in filter(by_hash.__contains__, symbols.export_hashes) for symbol in by_hash[key]}
        for path, symbols in files.items()
    }


def read_symbols(machine: str, tags: Mapping[int, int], reader_at: ReaderAt, versions: Mapping[int, str]) -> Symbols:
    """Read the tables that the dynamic section's `tags` point to. `versions` has the name of each version index."""
    if _DT_SYMTAB not in tags:
        return Symbols()
    eager, lazy, copied = _relocated_symbols(machine, tags, reader_at)
    count = max(_hashed_symbol_count(tags, reader_at), max(eager | lazy, default=0) + 1)
    strings = reader_at(tags.get(_DT_STRTAB, -1)).slice(0, tags.get(_DT_STRSZ, 0), "the string table")
    suffixes = {
        index: b"@" + name.encode(errors="surrogateescape")[:_MAX_NAME_BYTES]
        for index, name in versions.items()
        if index > _VER_NDX_GLOBAL
    }
    imports: dict[int, bytes] = {}
    exports, starts, room = array("I"), set(), 4 * (strings.size + count * _SYMBOL.size)
    for start, text, rows in _rows_by_window(strings, count, tags, reader_at):
        for number, (offset, info, section), index in rows:
            name = text[offset - start : offset - start + _MAX_NAME_BYTES].partition(b"\0")[0]
            suffix = suffixes.get(index & ~_VERSYM_HIDDEN)
            if not section or number in copied:
                if info >> 4 == _STB_GLOBAL and name:
                    imports[number] = name + (suffix or b"@")
                    if (room := room - len(imports[number])) < 0:
                        raise CorruptError("the names of the symbols overlap")
            elif info >> 4 == _STB_LOCAL:
                continue
            elif suffix:
                exports.append(crc32(suffix, name_hash := crc32(name)))
                # An import without a version gets the default version, or the library's first one.
                if not index & _VERSYM_HIDDEN or index == _VERSYM_HIDDEN | _FIRST_VERSION:
                    exports.append(crc32(b"@", name_hash))
            else:
                exports.append(crc32(name))
                starts.add(name[:PREFIX_BYTES])

    def joined(numbers: set[int]) -> str:
        return b"\0".join(sorted(map(imports.__getitem__, numbers & imports.keys()))).decode("latin-1")

    prefixes = array("I", sorted({prefix_hash(start.decode("latin-1")) for start in starts} - {0}))
    return Symbols(joined(eager), joined(lazy), exports.tobytes(), prefixes.tobytes(), _cxx11_abi(strings))


def _rows_by_window(
    strings: BoundedReader, count: int, tags: Mapping[int, int], reader_at: ReaderAt
) -> Iterator[tuple[int, bytes, Iterator[tuple[int, tuple[int, ...], int]]]]:
    """Yield each part of the string table after its offset, with the number, entry and version of its symbols."""
    if strings.size > _MAX_STRING_TABLE_BYTES:
        raise CorruptError("the string table is too large")
    entries = reader_at(tags[_DT_SYMTAB]).read(0, count * _SYMBOL.size, "the symbol table")
    indexes = array("H", [_VER_NDX_GLOBAL]) * count
    if _DT_VERSYM in tags:
        indexes = array("H", reader_at(tags[_DT_VERSYM]).read(0, count * indexes.itemsize, "the version table"))
    offsets = memoryview(entries).cast("I")[:: _SYMBOL.size // _WORD.size]
    if max(offsets) >= strings.size:
        raise CorruptError("the name of a symbol is outside the string table")
    for start in range(0, strings.size, _WINDOW_BYTES):
        text = strings.read(start, min(_WINDOW_BYTES + _MAX_NAME_BYTES, strings.size - start), "the string table")
        rows = zip(range(count), _SYMBOL.iter_unpack(entries), indexes, strict=True)
        is_inside = map(range(start, start + _WINDOW_BYTES).__contains__, offsets)
        yield start, text, compress(rows, is_inside) if strings.size > _WINDOW_BYTES else rows


def _relocated_symbols(
    machine: str, tags: Mapping[int, int], reader_at: ReaderAt
) -> tuple[set[int], set[int], set[int]]:
    """Return the symbols that are bound at once, those that are bound lazily, and those that are copied.

    The loader looks up only the symbols that a relocation uses. A program defines its own copy of a library's variable.
    """

    def read(tag: int, start: int, end: int) -> tuple[Sequence[int], Sequence[int]]:
        size = (end - start) // _RELOCATION_BYTES * _RELOCATION_BYTES
        words = array(
            "I", reader_at(tags[tag]).read(start, size, "a relocation table") if tag in tags and size else b""
        )
        return words[2::6], words[3::6]  # the type and the symbol in each Elf64_Rela

    size, plt_size = tags.get(_DT_RELASZ, 0), tags.get(_DT_PLTRELSZ, 0)
    if tags.get(_DT_RELA, 0) + size == tags.get(_DT_JMPREL, 0) + plt_size:
        size -= plt_size  # some linkers include the second table in the first
    # Relative relocations come first, and refer to no symbol.
    kinds, symbols = read(_DT_RELA, min(tags.get(_DT_RELACOUNT, 0) * _RELOCATION_BYTES, size), size)
    eager, lazy = set(symbols), set(read(_DT_JMPREL, 0, plt_size)[1])
    copied = set(compress(symbols, map(_R_COPY[machine].__eq__, kinds)))
    if _DT_BIND_NOW in tags or tags.get(_DT_FLAGS, 0) & _DF_BIND_NOW or tags.get(_DT_FLAGS_1, 0) & _DF_1_NOW:
        return eager | lazy, set(), copied
    return eager, lazy - eager, copied


def _hashed_symbol_count(tags: Mapping[int, int], reader_at: ReaderAt) -> int:
    """Return the number of symbols up to the last export. Only the hash table records it."""
    if _DT_GNU_HASH not in tags:
        return int(reader_at(tags[_DT_HASH]).unpack(_WORD, 4, "the hash table")[0]) if _DT_HASH in tags else 0
    table = reader_at(tags[_DT_GNU_HASH])
    bucket_count, first, bloom_words = table.unpack(_GNU_HASH, 0, "the hash table")
    buckets = _GNU_HASH.size + 8 * bloom_words
    last = max(array("I", table.read(buckets, bucket_count * _WORD.size, "the hash table")), default=0)
    if not last:
        return 0
    for number in range(last, last + _MAX_CHAIN_LENGTH):
        # The lowest bit marks the end of a bucket's chain.
        if table.unpack(_WORD, buckets + (bucket_count + number - first) * _WORD.size, "the hash table")[0] & 1:
            return number + 1
    raise CorruptError("the hash table is not terminated")


def _cxx11_abi(strings: BoundedReader) -> bool | None:
    """Tell libstdc++'s two ABIs apart by the name of std::string, which the old one abbreviates as `Ss`."""
    sample = strings.read(0, min(strings.size, 1 << 20), "the string table")
    new, old = sample.count(b"St7__cxx11"), sample.count(b"KSs") + sample.count(b"_ZNSs")
    return None if new == old else new > old
