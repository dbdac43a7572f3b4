"""Reads the target and the kernels of a PTX module."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from hpcbuild.audit.formats.fatbin import CodeObject
from hpcbuild.audit.formats.kernel_body import Body
from hpcbuild.cuda.sm import Sm

HEADER_BYTES = 64 << 10  # enough for a license before the first directive

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
# Every module starts with these two directives. compute_80 is a synonym of sm_80.
_HEADER = re.compile(
    rb"\s*\.version\s+([0-9]{1,2})\.([0-9]{1,2})\s+\.target\s+(?:\w+\s*,\s*){0,4}(?:sm|compute)_([0-9]{2,3}[af]?)\b"
)
_FUNCTION = re.compile(rb"\.(?:entry\s+([\w$%]+)|func\b)")
_WRITE = re.compile(
    rb"[\s;{](?:st\.(?!param|local|[^;]{0,80}%SP)|(?:atom|red|cp|sust|sured|stmatrix|wmma\.store|multimem)\.)"
)
# Debug code addresses its stack through %SP, which a cubin does not tell from other memory.
_UNKNOWN = re.compile(
    rb"%SP\+|[\s;{](?:call(?:\.uni)?\s(?![^;]{0,80}(?:vprintf|__assertfail))|(?:mbarrier|tcgen05|tensormap|discard)\.)"
)
_END = re.compile(rb"\b(?:ret|exit|trap)\s*;")


def read_target(head: bytes) -> CodeObject | None:
    """Return what a module is compiled for, given its first bytes, or None if they are not PTX."""
    header = _HEADER.match(_COMMENT.sub(b" ", head))
    return CodeObject(Sm.of(header[3].decode()), (int(header[1]), int(header[2])), False) if header else None


def read_kernels(text: bytes) -> Iterator[tuple[str, Body]]:
    """A kernel that is also declared without a body is yielded twice."""
    for function, following in pairwise(chain(_FUNCTION.finditer(text), [None])):
        if function and function[1]:
            span = function.end(), following.start() if following else len(text)
            if _WRITE.search(text, *span):
                yield function[1].decode(), Body.WORKS
            else:
                is_stub = _END.search(text, *span) and not _UNKNOWN.search(text, *span)
                yield function[1].decode(), Body.STUB if is_stub else Body.UNKNOWN
