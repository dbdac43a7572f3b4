"""Reads the keyword arguments of a block from HPCCM's source code, because every block accepts `**kwargs`."""

import ast
import inspect
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

AUTOTOOLS, CMAKE, SCRIPT = GENERIC_BLOCKS = ("generic_autotools", "generic_cmake", "generic_build")


@dataclass(frozen=True)
class Signature:
    defaults: Mapping[str, Any]  # of each argument; None if it is computed
    generic: str | None  # the generic block that runs the build

    @property
    def configures(self) -> bool:
        """Whether the build runs a configure script or CMake."""
        return self.generic in (AUTOTOOLS, CMAKE)


def block_class(block: str) -> Any:
    from hpccm import building_blocks  # slow to import, and most images have no block

    return getattr(building_blocks, block)


@cache
def signature(block: str) -> Signature:
    """Return the arguments that a block reads, and those that it passes on to a generic block."""
    with warnings.catch_warnings(action="ignore"):  # some of HPCCM's strings have invalid escape sequences
        tree = ast.parse(Path(inspect.getfile(block_class(block))).read_bytes())
    own: dict[str, Any] = {"parallel": None} if block in (AUTOTOOLS, CMAKE) else {}  # a base class reads it
    generic = block if block in GENERIC_BLOCKS else None
    inherited: dict[str, Any] = {}
    taken = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name("kwargs"), "get" | "pop"), [ast.Constant(str(name)), *default]):
                own.setdefault(name, _literal(default[0]) if default else None)
            case ast.Call(ast.Name(name), _, keywords) if name in GENERIC_BLOCKS:
                generic, inherited = name, dict(signature(name).defaults)
                taken |= {keyword.arg for keyword in keywords}
    return Signature({name: inherited[name] for name in inherited.keys() - taken} | own, generic)


def _literal(node: ast.expr) -> Any:
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None
