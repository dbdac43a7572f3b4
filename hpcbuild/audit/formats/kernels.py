"""Unpacks the code objects of each fatbin, and finds the kernels that work in only some of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO

from hpcbuild.audit.formats import ptx
from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.cubin import Cubin
from hpcbuild.audit.formats.elf import MAGIC
from hpcbuild.audit.formats.fatbin import CodeObject, Entry, Fatbin, KernelComparison, KernelGroup, read_fatbins
from hpcbuild.audit.formats.kernel_body import Body

_MAX_UNPACKED_BYTES = 256 << 20  # of one code object, which is all that is in memory at a time
_MAX_CODE_OBJECTS = 256  # in one fatbin. Comparing many more would take quadratic time
_MAX_NAME_LENGTH = 120

_Objects = frozenset[CodeObject]


def compare_kernels(sections: Iterable[BoundedReader]) -> KernelComparison:
    groups: dict[tuple[Fatbin, _Objects, _Objects], tuple[int, str]] = {}
    is_complete = True
    for entries, _ in (fatbin for section in sections for fatbin in read_fatbins(section)):
        fatbin = Fatbin.of([entry.code for entry in entries])
        if len(entries) > 1:
            bodies = _read_bodies(entries) if len(entries) <= _MAX_CODE_OBJECTS else {}
            is_complete &= bodies.keys() == fatbin.cubins | fatbin.ptx
            for name, working, lacking in _differences(bodies):
                count, example = groups.get((fatbin, working, lacking), (0, name[:_MAX_NAME_LENGTH]))
                groups[fatbin, working, lacking] = count + 1, example
    return KernelComparison(tuple(KernelGroup(*key, *value) for key, value in groups.items()), is_complete)


def unpack_cubin(entry: Entry) -> Cubin:
    content = _unpack(entry)
    if not content.startswith(MAGIC):
        raise CorruptError(f"the cubin for SM {entry.code.sm} is not an ELF file")
    return Cubin(BoundedReader(BytesIO(content), len(content)))


def _unpack(entry: Entry) -> bytes:
    if entry.unpacked_size > _MAX_UNPACKED_BYTES:
        raise CorruptError(f"the GPU code for SM {entry.code.sm} is too large")
    return entry.unpack()


def _read_kernels(entry: Entry) -> Iterator[tuple[str, Body]]:
    if not entry.code.ptx_version:
        return unpack_cubin(entry).kernels()
    text = _unpack(entry)
    if not ptx.read_target(text[: ptx.HEADER_BYTES]):
        raise CorruptError(f"the PTX for SM {entry.code.sm} is not text")
    return ptx.read_kernels(text)


def _read_bodies(entries: Sequence[Entry]) -> dict[CodeObject, dict[str, Body]]:
    """Return the kernels of each code object. One that cannot be read is left out, because the driver may load it."""
    bodies: dict[CodeObject, dict[str, Body]] = {}
    unreadable = set()
    for entry in entries:
        kernels = bodies.setdefault(entry.code, {})
        try:
            for name, body in _read_kernels(entry):
                kernels[name] = max(body, kernels.get(name, body))
        except CorruptError:
            unreadable.add(entry.code)
    return {code: kernels for code, kernels in bodies.items() if code not in unreadable}


def _differences(bodies: Mapping[CodeObject, Mapping[str, Body]]) -> Iterator[tuple[str, _Objects, _Objects]]:
    for name in sorted({name for kernels in bodies.values() for name in kernels}):
        working, lacking = (
            frozenset(code for code, kernels in bodies.items() if kernels.get(name, Body.STUB) is body)
            for body in (Body.WORKS, Body.STUB)
        )
        if working and lacking:
            yield name, working, lacking
