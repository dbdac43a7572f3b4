"""Walks the headers of the GPU code in an ELF section. NVIDIA does not publish the format; docs/audit.md has it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from struct import Struct

from hpcbuild.audit.bounded_reader import BoundedReader, CorruptError
from hpcbuild.cuda.sm import Sm

_MAGIC = 0xBA55ED50
_CONTAINER = Struct("<I2xHQ")
_ENTRY = Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN, _LTO_IR = 1, 2, 8
_ONE_GPU, _FAMILY, _LZ4, _ZSTD = 0x100000, 0x200000, 0x2000, 0x8000
_LARGEST_EMPTY = 64 << 10  # an entry without kernels is about 1.5 KB, and more with variables


@dataclass(frozen=True, slots=True)
class Code:
    """One cubin, or one piece of PTX."""

    sm: Sm
    isa: tuple[int, int] | None  # the PTX version, which a driver must know
    zstd: bool


@dataclass(frozen=True, slots=True)
class Container:
    """The code of one source file. The driver picks one entry from each."""

    cubins: frozenset[Code]
    ptx: frozenset[Code]


@dataclass(frozen=True, slots=True)
class GpuCode:
    linked: Mapping[Container, int]  # how many there are of each kind
    relocatable: Mapping[Container, int]
    sizes: Mapping[str, int]  # bytes, by "80" for a cubin and "ptx80"
    has_lto_ir: bool

    @property
    def containers(self) -> Mapping[Container, int]:
        """What runs. An object file has only relocatable code."""
        return self.linked or self.relocatable

    @property
    def cubins(self) -> list[Sm]:
        return sorted({code.sm for container in self.containers for code in container.cubins})

    @property
    def ptx(self) -> list[Sm]:
        return sorted({code.sm for container in self.containers for code in container.ptx})


@dataclass(frozen=True, slots=True)
class _Entry:
    kind: int
    code: Code
    flags: int
    payload: BoundedReader
    packed_size: int
    plain_size: int

    def has_kernels(self) -> bool:
        if max(self.plain_size, self.payload.size) > _LARGEST_EMPTY:
            return True
        content = self._content()
        return b".text." in content if self.kind == _CUBIN else b".entry" in content or b".func" in content

    def _content(self) -> bytes:
        if not self.flags & (_LZ4 | _ZSTD):
            return self.payload.read(0, self.payload.size, "GPU code")
        import lz4.block
        import zstandard

        packed = self.payload.read(0, self.packed_size, "compressed GPU code")
        try:
            if self.flags & _LZ4:
                return bytes(lz4.block.decompress(packed, uncompressed_size=self.plain_size))
            return zstandard.ZstdDecompressor().stream_reader(packed).read(_LARGEST_EMPTY)
        except (lz4.block.LZ4BlockError, zstandard.ZstdError, ValueError):
            raise CorruptError(f"the GPU code for SM {self.code.sm} cannot be decompressed") from None


def read_gpu_code(linked: BoundedReader | None, relocatable: BoundedReader | None) -> GpuCode | None:
    sizes: Counter[str] = Counter()
    counts: tuple[Counter[Container], ...] = (Counter(), Counter())
    has_lto_ir = False
    for section, found in zip((linked, relocatable), counts, strict=True):
        for body in _containers(section) if section else ():
            entries = list(_entries(body))
            has_lto_ir |= any(entry.kind == _LTO_IR for entry in entries)
            entries = [entry for entry in entries if entry.kind in (_PTX, _CUBIN)]
            # A link with no arch flag adds a cubin without kernels, which counts neither for nor against.
            if any(entry.has_kernels() for entry in entries):
                cubins, ptx = (frozenset(e.code for e in entries if e.kind == kind) for kind in (_CUBIN, _PTX))
                found[Container(cubins, ptx)] += 1
                for entry in entries:
                    sizes[f"{'ptx' if entry.kind == _PTX else ''}{entry.code.sm}"] += entry.payload.size
    if not (sizes or has_lto_ir):
        return None
    return GpuCode(_with_relocatable_ptx(*counts), counts[1], dict(sizes), has_lto_ir)


def _with_relocatable_ptx(linked: Counter[Container], relocatable: Counter[Container]) -> Mapping[Container, int]:
    """The device linker's one container has only cubins. Where none fits, the driver links the objects' PTX."""
    bare = [container for container in linked.elements() if not container.ptx]
    if len(bare) != 1 or not relocatable or not all(container.ptx for container in relocatable):
        return linked
    oldest = [min(container.ptx, key=lambda code: code.sm) for container in relocatable]
    completed = Container(bare[0].cubins, frozenset([max(oldest, key=lambda code: code.sm)]))
    return linked - Counter(bare) + Counter([completed])


def _containers(section: BoundedReader) -> Iterator[BoundedReader]:
    offset = 0
    while offset < section.size:
        ahead = section.read(offset, min(4096, section.size - offset), "padding")
        if padding := len(ahead) - len(ahead.lstrip(b"\0")):
            offset += padding
            continue
        magic, header_size, size = section.unpack(_CONTAINER, offset, "a container of GPU code")
        if magic != _MAGIC or header_size < _CONTAINER.size:
            raise CorruptError(f"{section.name} has no container of GPU code at byte {offset}")
        yield section.part(offset + header_size, size, "a container of GPU code")
        offset += header_size + size


def _entries(body: BoundedReader) -> Iterator[_Entry]:
    offset = 0
    while offset < body.size:
        kind, header_size, size, packed_size, minor, major, number, flags, plain_size = body.unpack(
            _ENTRY, offset, "an entry"
        )
        if header_size < _ENTRY.size or (kind in (_PTX, _CUBIN) and not 10 <= number < 1000):
            raise CorruptError("an entry of GPU code has a senseless header")
        sm = Sm(number, "a" if flags & _ONE_GPU else "f" if flags & _FAMILY else "")
        code = Code(sm, (major, minor) if kind == _PTX else None, bool(flags & _ZSTD))
        yield _Entry(kind, code, flags, body.part(offset + header_size, size, "an entry"), packed_size, plain_size)
        offset += header_size + size
