"""Decides whose GPU code is unpacked while an input is read. Unpacking all of a large library takes many seconds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from hpcbuild.audit.formats.bounded_reader import BoundedReader
from hpcbuild.audit.formats.fatbin import GpuCode
from hpcbuild.audit.tree import Tree

SMALL_CODE_BYTES = 4_000_000  # a file with no more than this is always unpacked

# A context variable, so that the readers of all the archive formats do not have to pass it on.
_is_selected: ContextVar[Callable[[str], bool]] = ContextVar("is_selected", default=lambda path: False)


@contextmanager
def unpacking(is_selected: Callable[[str], bool]) -> Iterator[None]:
    """Also unpack the large files whose paths are selected."""
    token = _is_selected.set(is_selected)
    try:
        yield
    finally:
        _is_selected.reset(token)


def is_small(code: GpuCode) -> bool:
    return code.unpacked_size <= SMALL_CODE_BYTES


def with_kernels(path: str, code: GpuCode, sections: Callable[[], Iterable[BoundedReader]]) -> GpuCode:
    """Add the comparison of a file's kernels, if the file is small or selected."""
    if not (is_small(code) or _is_selected.get()(path)):
        return code
    from hpcbuild.audit.formats.kernels import compare_kernels  # the audit of a large library does not need it

    return replace(code, kernels=compare_kernels(sections()))


def is_unpacked_enough(layer: Tree) -> bool:
    """Return whether a cached layer has the kernels of all selected files."""
    is_selected = _is_selected.get()
    return not any(file.code and not file.code.kernels and is_selected(path) for path, file in layer.files())
