"""Writes the pruned file. It holds only one chunk of the input in memory."""

from struct import pack
from typing import BinaryIO, Iterable, List, Sequence, Tuple

from . import marker
from .elf import HEADER, SECTION, SEGMENT, SHT_PROGBITS, Elf, Section
from .fatbins import ALIGNMENT
from .layout import Layout
from .packing import Packed


def write_file(
    elf: Elf,
    output: BinaryIO,
    sections: Sequence[Packed],
    layout: Layout,
    pointers: Iterable[Tuple[int, int]],
    record: marker.Marker,
) -> None:
    def write(offset: int, chunks: Iterable[bytes]) -> None:
        output.seek(offset)  # the bytes that a seek skips are zeros
        output.writelines(chunks)

    start = 0
    for packed in sorted(sections, key=lambda packed: packed.section.offset):
        write(layout.shift(start), elf.chunks(start, packed.section.offset - start))
        for fatbin in packed.fatbins:
            write(layout.shift(packed.offset_of(fatbin.address)), [fatbin.header])
            for entry in fatbin.entries:
                output.writelines(elf.chunks(entry.offset, entry.size))
        start = packed.section.offset + packed.section.size
    table = elf.section_table
    end = table.start if table.stop == elf.size else elf.size  # a new section header table replaces the old one
    write(layout.shift(start), elf.chunks(start, end - start))

    headers, segments = _append_marker(elf, output, layout.sections(), record), layout.segments()
    sections_offset = output.tell() + -output.tell() % ALIGNMENT
    write(sections_offset, [SECTION.pack(*section) for section in headers])
    write(layout.shift(layout.destination), elf.chunks(layout.displaced.start, len(layout.displaced)))
    for offset, address in (*pointers, *layout.table_pointers()):
        write(layout.shift(offset), [pack("<Q", address)])
    header = elf.header._replace(
        segments_offset=layout.shift(elf.header.segments_offset),
        segment_count=len(segments),
        sections_offset=sections_offset,
        section_count=len(headers),
    )
    write(header.segments_offset, [SEGMENT.pack(*segment) for segment in segments])
    write(0, [HEADER.pack(*header)])


def _append_marker(elf: Elf, output: BinaryIO, headers: List[Section], record: marker.Marker) -> List[Section]:
    """Write the marker and a section name table that has its name. Return the section headers with both."""
    names, content = elf.names, record.encode()
    if marker.SECTION not in elf.by_name:
        headers.append(Section(len(names), SHT_PROGBITS, 0, 0, 0, 0, 0, 0, 1, 0))
        names += marker.SECTION.encode() + b"\0"
    marker_index = elf.sections.index(elf.by_name[marker.SECTION]) if marker.SECTION in elf.by_name else -1
    for index, data in ((marker_index, content), (elf.header.names_index, names)):
        headers[index] = headers[index]._replace(offset=output.tell(), size=len(data))
        output.write(data)
    return headers
