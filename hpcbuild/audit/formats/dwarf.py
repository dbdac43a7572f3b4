"""Reads DW_AT_producer, the compiler and its flags, from the compilation units of DWARF 2 to 5.

The attribute is in the first entry of a unit, so only a few bytes of each unit are read.
"""

import io
import re
import zlib
from collections.abc import Iterator, Mapping
from struct import Struct
from typing import IO, cast

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError

_U32 = Struct("<I")
_RANGES_HEADER, _RANGE = Struct("<I2xI6x"), Struct("<QQ")
_ZLIB, _ZSTD, _GNU_ZLIB = b"\1\0\0\0\0\0\0\0", b"\2\0\0\0\0\0\0\0", b"ZLIB"
# A pattern finds the end of an abbreviation much faster than decoding its numbers would.
_LEB128 = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_ATTRIBUTE = re.compile(rb"(?!\0)(%b)(%b)(?:(?<=\x21)%b)?+" % (3 * (_LEB128,)))  # form 0x21 is followed by its value
_ABBREVIATION = re.compile(
    rb"(?!\0)(?P<code>%b)(?P<tag>%b)[\0\1](?P<attributes>(?:%b){0,64})\0\0" % (_LEB128, _LEB128, _ATTRIBUTE.pattern)
)
_DW_TAG_COMPILE_UNIT, _DW_AT_PRODUCER, _DW_AT_STR_OFFSETS_BASE = b"\x11", b"\x25", b"\x72"
_DW_UT_COMPILE, _DW_FORM_STRING, _DW_FORM_STRP = 1, 0x08, 0x0E
_DW_FORMS_STRX = (0x1A, 0x25, 0x26, 0x27, 0x28)
_LEB128_FORMS = (0x0D, 0x0F, 0x1A, 0x1B, 0x23)
_FORMS_BY_SIZE = {
    0: (0x19, 0x21),
    1: (0x0B, 0x0C, 0x25),
    2: (0x05, 0x26),
    3: (0x27,),
    4: (0x06, 0x0E, 0x17, 0x1F, 0x28),
    8: (0x01, 0x07),
}
_SIZE_BY_FORM = {form: size for size, forms in _FORMS_BY_SIZE.items() for form in forms}
_MAX_UNITS, _MAX_ENTRY_BYTES, _MAX_INFLATED_BYTES = 256, 4096, 32 << 20


class Dwarf:
    """Its methods raise CorruptError for what is malformed, and for rare forms such as 64-bit DWARF."""

    def __init__(self, sections: Mapping[str, BoundedReader]) -> None:
        self._info, self._abbrev, self._str, self._str_offsets, self._aranges = (
            _decompressed(sections.get(f".debug_{name}") or sections.get(f".zdebug_{name}"))
            for name in ("info", "abbrev", "str", "str_offsets", "aranges")
        )

    def units(self) -> Iterator[int]:
        """Yield the offsets of the first units. Those of a large file are a sample of it."""
        offset = 0
        for _ in range(_MAX_UNITS):
            is_cut_off = self._info.size == _MAX_INFLATED_BYTES
            if offset + _MAX_ENTRY_BYTES * is_cut_off >= self._info.size:
                return
            yield offset
            offset += _U32.size + self._info.unpack(_U32, offset, "a unit")[0]

    def unit_at(self, address: int) -> int | None:
        """Return the offset of the unit that has the code at an address."""
        table, offset = self._aranges.read(0, min(self._aranges.size, 1 << 20), "the address ranges"), 0
        while offset + _RANGES_HEADER.size <= len(table):
            length, unit = _RANGES_HEADER.unpack_from(table, offset)
            ranges = table[offset + _RANGES_HEADER.size : (offset := offset + _U32.size + length)]
            if not len(ranges) % _RANGE.size and any(0 <= address - at < n for at, n in _RANGE.iter_unpack(ranges)):
                return int(unit)
        return None

    def producer(self, unit: int) -> str | None:
        """Return None for a unit without code of its own, such as a type unit, and "" if it names no producer."""
        entry = _cursor(self._info, unit + _U32.size, _MAX_ENTRY_BYTES)
        if _integer(entry, 2) >= 5:
            kind, _, table = (_integer(entry, size) for size in (1, 1, 4))
        else:
            kind, table, _ = _DW_UT_COMPILE, _integer(entry, 4), _integer(entry, 1)
        if kind != _DW_UT_COMPILE:
            return None
        tag, attributes = self._abbreviation(table, _leb128(entry))
        if tag != _DW_TAG_COMPILE_UNIT:
            return None
        index = base = None
        for name, encoded_form in attributes:
            form = _decode(encoded_form)
            start = unit + _U32.size + entry.tell()
            value = _value(entry, form)
            if name == _DW_AT_PRODUCER:
                if form == _DW_FORM_STRP:
                    return self._str.string(value)
                if form == _DW_FORM_STRING:
                    return self._info.string(start)
                index = value if form in _DW_FORMS_STRX else None
            base = value if name == _DW_AT_STR_OFFSETS_BASE else base
            if index is not None and base is not None:
                return self._str.string(self._str_offsets.unpack(_U32, base + index * _U32.size, "a string offset")[0])
        return ""

    def _abbreviation(self, table: int, code: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        """Return the tag of an entry, and the name and form of each of its attributes."""
        data, offset = _cursor(self._abbrev, table, 16 << 10).read(), 0
        while found := _ABBREVIATION.match(data, offset):
            offset = found.end()
            if found["code"] == code:
                return found["tag"], _ATTRIBUTE.findall(found["attributes"])
        raise CorruptError("an abbreviation is missing")


def _cursor(section: BoundedReader, offset: int, size: int) -> io.BytesIO:
    return io.BytesIO(section.read(offset, min(size, section.size - offset), "debug information"))


def _integer(cursor: io.BytesIO, size: int) -> int:
    if len(data := cursor.read(size)) < size:
        raise CorruptError("the debug information is truncated")
    return int.from_bytes(data, "little")


def _leb128(cursor: io.BytesIO) -> bytes:
    """Read a number of variable length, without decoding it."""
    if not (found := re.compile(_LEB128).match(cursor.getvalue(), cursor.tell())):
        raise CorruptError("a number is not terminated")
    return cursor.read(len(found[0]))


def _decode(leb128: bytes) -> int:
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(leb128))


def _value(cursor: io.BytesIO, form: int) -> int:
    """Read past an attribute, and return its value unless it is a string."""
    if form == _DW_FORM_STRING:
        while _integer(cursor, 1):
            pass
        return 0
    if form in _LEB128_FORMS:
        return _decode(_leb128(cursor))
    if form not in _SIZE_BY_FORM:
        raise CorruptError(f"the form {form:#x} is not supported")
    return _integer(cursor, _SIZE_BY_FORM[form])


def _decompressed(section: BoundedReader | None) -> BoundedReader:
    """No section that is stored as it is starts like a compression header."""
    if not section:
        return BoundedReader(io.BytesIO(), 0)
    header = section.read(0, min(section.size, 24), "the compression header")
    if header.startswith((_ZLIB, _ZSTD)):
        start, size = 24, int.from_bytes(header[8:16], "little")
    elif header.startswith(_GNU_ZLIB) and section.name.startswith(".zdebug"):
        start, size = 12, int.from_bytes(header[4:12], "big")
    else:
        return section
    stream = _Inflater(section.slice(start, section.size - start, section.name), is_zstd=header.startswith(_ZSTD))
    return BoundedReader(cast("IO[bytes]", stream), min(size, _MAX_INFLATED_BYTES))


class _Inflater(io.BytesIO):
    """Decompresses a section only as far as it is read."""

    def __init__(self, section: BoundedReader, *, is_zstd: bool) -> None:
        import zstandard  # slow to import

        self._section, self._consumed, self._errors = section, 0, (zlib.error, zstandard.ZstdError, EOFError)
        self._decompress = (
            zstandard.ZstdDecompressor().decompressobj(read_across_frames=True) if is_zstd else zlib.decompressobj()
        ).decompress
        # Neither format expands a step to more than 16 MiB.
        self._step = 512 if is_zstd else 16 << 10

    def read(self, size: int | None = -1, /) -> bytes:
        position = self.tell()
        while self.seek(0, io.SEEK_END) < position + (size or 0) and (left := self._section.size - self._consumed):
            step = self._section.read(self._consumed, min(self._step, left), "compressed data")
            self._consumed += len(step)
            try:
                self.write(self._decompress(step))
            except self._errors as error:
                raise CorruptError(str(error)) from None
        self.seek(position)
        return super().read(size)
