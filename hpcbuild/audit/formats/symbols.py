"""What the audit keeps of the dynamic symbols of an ELF file.

A library can export several hundred thousand long names, so only the CRC-32 of each is kept. A collision can hide an
undefined symbol, but cannot make a defined one look undefined.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Symbols:
    """An import is written `name@version`, with an empty version if it has none. Weak imports are left out."""

    eager: str = ""  # the imports that are bound when the file is loaded, separated by NUL
    lazy: str = ""  # the functions that are bound at their first call, unless dlopen gets RTLD_NOW
    exports: bytes = b""  # an array with the hash of each name
    export_versions: bytes = b""  # an array with the 16-bit version index of each export
    versions: Mapping[int, str] = field(default_factory=dict)  # the names of those indexes
    prefixes: bytes = b""  # an array with the hashes of the prefixes of the exports that have no version
    cxx11_abi: bool | None = None  # the value of _GLIBCXX_USE_CXX11_ABI, if the names show it

    @property
    def imports(self) -> set[str]:
        return {*self.eager.split("\0"), *self.lazy.split("\0")} - {""}
