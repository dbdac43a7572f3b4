"""Interprets the names of C symbols, and of C++ symbols in the Itanium mangling.

This is not a demangler. It reads only the qualified name, and leaves the parameters and template arguments alone.
"""

import re
from zlib import crc32

_PREFIX_LETTERS = 6
PREFIX_BYTES = len("_ZTVN10") + _PREFIX_LETTERS  # the start of a name that `prefix` depends on

_MANGLED = re.compile(r"_Z(?:T[VIS]|G[VR])?(?:N[KRO]*)?(?=[1-9])")
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_FIRST_WORD = re.compile(r"_*([A-Z]+[a-z]+|[A-Z]{2,}|[a-z]{2,}|[A-Za-z][0-9]*)")
_SPECIAL_NAMES = {"_ZTV": "vtable for ", "_ZTI": "typeinfo for ", "_ZTS": "typeinfo name for ", "_ZGV": "guard for "}


def prefix(name: str) -> str:
    """Return the start of a name's first word, which a library's symbols tend to share: `cublas`, `MPI` or `c10`."""
    name = name[:PREFIX_BYTES]
    if name.startswith("_Z"):
        name = next(iter(_components(name)[0]), "")
    word = _FIRST_WORD.match(name)
    return word[1][:_PREFIX_LETTERS] if word else ""


def prefix_hash(name: str) -> int:
    """Return 0 for a name without a prefix."""
    return crc32(prefix(name).encode())


def qualified_name(name: str) -> str | None:
    """Return a C++ name such as `c10::Error::what`, or None if it is a C name or too complex."""
    parts, rest = _components(name)
    if not parts:
        return None
    if "N" in name.partition(str(len(parts[0])))[0]:
        if re.match(r"[CD][0-9]E", rest):
            parts.append(parts[-1] if rest[0] == "C" else f"~{parts[-1]}")
        elif not re.match(r"(B5cxx11)?E", rest):
            return None  # a template or an operator
    return _SPECIAL_NAMES.get(name[:4], "") + "::".join(parts)


def _components(name: str) -> tuple[list[str], str]:
    """Return the leading identifiers of a mangled name, and what follows them."""
    parts: list[str] = []
    if not (start := _MANGLED.match(name)):
        return parts, name
    position = start.end()
    while (length := _LENGTH.match(name, position)) and (not parts or "N" in start[0]):
        position = length.end() + int(length[0])
        parts.append(name[length.end() : position])
    return parts, name[position:]
