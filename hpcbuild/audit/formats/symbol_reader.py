"""Reads the dynamic symbols that an ELF file imports and exports. Like ld.so, it does not use section headers."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from struct import Struct
from zlib import crc32

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.symbol_names import PREFIX_BYTES, prefix_hash
from hpcbuild.audit.formats.symbols import Symbols

VERSYM_HIDDEN = 0x8000  # in a version index: this is not the symbol's default version

_GNU_HASH, _WORD = Struct("<III4x"), Struct("<I")
_SYMBOL_BYTES = _RELOCATION_BYTES = 24

_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_STRSZ = 2, 4, 5, 6, 7, 8, 10
_DT_DEBUG, _DT_JMPREL, _DT_BIND_NOW, _DT_FLAGS = 21, 23, 24, 30
_DT_GNU_HASH, _DT_VERSYM, _DT_RELACOUNT, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_DF_BIND_NOW, _DF_1_NOW = 8, 1
_STB_GLOBAL, _VER_NDX_GLOBAL = 1, 1
_R_COPY = {"x86_64": 5, "aarch64": 1024, "powerpc64le": 19}

_WINDOW_BYTES, _BATCH = 1 << 20, 4096
_MAX_NAME_BYTES = 1024  # longer names are cut off, so that a table without terminators takes linear time
_MAX_CHAIN_LENGTH = 1 << 16

ReaderAt = Callable[[int], BoundedReader]  # returns a reader that starts at a virtual address


def read_symbols(machine: str, tags: Mapping[int, int], reader_at: ReaderAt, versions: Mapping[int, str]) -> Symbols:
    """Read the tables that the dynamic section's `tags` point to. `versions` has the name of each version index."""
    if _DT_SYMTAB not in tags:
        return Symbols()
    eager, lazy, copied = _relocated_symbols(machine, tags, reader_at)
    count = max(_hashed_symbol_count(tags, reader_at), max(eager | lazy, default=0) + 1)
    entries = memoryview(bytearray(reader_at(tags[_DT_SYMTAB]).read(0, count * _SYMBOL_BYTES, "the symbol table")))
    # The fields st_name, st_info and st_shndx of each Elf64_Sym.
    offsets, infos, sections = entries.cast("I")[::6], entries[4::24], entries.cast("H")[3::12]
    indexes = array("H", [_VER_NDX_GLOBAL]) * count
    if _DT_VERSYM in tags:
        indexes = array("H", reader_at(tags[_DT_VERSYM]).read(0, count * indexes.itemsize, "the version table"))
    versions = {index: name[:_MAX_NAME_BYTES] for index, name in versions.items() if index > _VER_NDX_GLOBAL}
    strings = reader_at(tags.get(_DT_STRTAB, -1)).slice(0, tags.get(_DT_STRSZ, 0), "the string table")
    for number in copied:
        sections[number] = 0  # an import, although the program has room for it

    imports, room = {}, 4 * (strings.size + len(entries))
    required = ((offsets[n], n) for n in eager | lazy if not sections[n] and infos[n] >> 4 == _STB_GLOBAL)
    for names, numbers in _names(strings, required):
        for name, number in zip(names, numbers, strict=True):
            version = versions.get(indexes[number] & ~VERSYM_HIDDEN, "")
            imports[number] = f"{name.decode(errors='surrogateescape')}@{version}"
            if (room := room - len(imports[number])) < 0:
                raise CorruptError("the names of the symbols overlap")

    exports, export_versions, starts = array("I"), array("H"), set()
    for names, their_indexes in _names(strings, compress(zip(offsets, indexes, strict=True), sections)):
        exports.extend(map(crc32, names))
        export_versions.extend(their_indexes)
        starts |= {name[:PREFIX_BYTES] for name, i in zip(names, their_indexes, strict=True) if i <= _VER_NDX_GLOBAL}
    used = {index & ~VERSYM_HIDDEN for index in set(export_versions)} & versions.keys()
    return Symbols(
        eager="\0".join(imports[number] for number in imports if number in eager),
        lazy="\0".join(imports[number] for number in imports if number in lazy),
        exports=exports.tobytes(),
        export_versions=export_versions.tobytes() if used else b"",
        versions={index: versions[index] for index in used},
        prefixes=array("I", {prefix_hash(start.decode(errors="replace")) for start in starts} - {0}).tobytes(),
        cxx11_abi=_cxx11_abi(strings),
    )


def _names(strings: BoundedReader, pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[list[bytes], Sequence[int]]]:
    """Take pairs of an offset and a number, and yield batches of the strings at the offsets, with their numbers.

    The table is read in parts, because TensorFlow's has 100 MB.
    """
    by_window: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for pair in pairs:
        by_window[pair[0] // _WINDOW_BYTES].extend(pair)
    for window, flat in sorted(by_window.items()):
        start = window * _WINDOW_BYTES
        text = strings.read(start, min(_WINDOW_BYTES + _MAX_NAME_BYTES, strings.size - start), "a symbol's name")
        for first in range(0, len(flat), 2 * _BATCH):
            batch = flat[first : first + 2 * _BATCH]
            positions = (offset - start for offset in batch[::2])
            yield [text[at : at + _MAX_NAME_BYTES].partition(b"\0")[0] for at in positions], [*batch[1::2]]


def _relocated_symbols(
    machine: str, tags: Mapping[int, int], reader_at: ReaderAt
) -> tuple[set[int], set[int], set[int]]:
    """Return the symbols that are bound at once, those that are bound lazily, and those that are copied.

    The loader looks up only the symbols that a relocation uses. A program defines its own copy of a library's variable.
    """

    def read(tag: int, start: int, end: int) -> memoryview:
        """Return the words of the relocations. In each Elf64_Rela, the third is the type and the fourth the symbol."""
        size = (end - start) // _RELOCATION_BYTES * _RELOCATION_BYTES
        data = reader_at(tags[tag]).read(start, size, "a relocation table") if tag in tags and size else b""
        return memoryview(data).cast("I")

    size, plt_size = tags.get(_DT_RELASZ, 0), tags.get(_DT_PLTRELSZ, 0)
    if tags.get(_DT_RELA, 0) + size == tags.get(_DT_JMPREL, 0) + plt_size:
        size -= plt_size  # some linkers include the second table in the first
    # Relative relocations come first, and refer to no symbol.
    words = read(_DT_RELA, min(tags.get(_DT_RELACOUNT, 0) * _RELOCATION_BYTES, size), size)
    eager, lazy = set(words[3::6]), set(read(_DT_JMPREL, 0, plt_size)[3::6])
    # Only programs have copy relocations, and the linker gives only programs a DT_DEBUG entry.
    copied = set(compress(words[3::6], map(_R_COPY[machine].__eq__, words[2::6]))) if _DT_DEBUG in tags else set()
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
    sample = strings.read(0, min(strings.size, _WINDOW_BYTES), "the string table")
    new, old = sample.count(b"St7__cxx11"), sample.count(b"KSs") + sample.count(b"_ZNSs")
    return None if new == old else new > old
