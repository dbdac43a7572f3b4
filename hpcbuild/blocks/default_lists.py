"""Finds the options of a block that are lists, and the default that an `extend-` key appends to."""

import inspect
import re
from pathlib import Path

from hpcbuild.blocks.options import Kind, option_kinds
from hpcbuild.blocks.signature import block_class, signature

# The catalog replaces these defaults when the block is planned.
_REPLACED = {("cgns", "configure_opts"), ("kokkos", "arch"), ("openblas", "make_opts")}


def list_options(block: str) -> list[str]:
    return [name for name, kind in option_kinds(block).items() if kind in (Kind.WORDS, Kind.ARGUMENTS, Kind.COMMANDS)]


def default_list(block: str, option: str) -> list[str] | None:
    """Return the default of a list, or None if it depends on the distribution, the CPU or other components."""
    default = signature(block).defaults[option]
    source = Path(inspect.getfile(block_class(block))).read_text("utf-8")
    # HPCCM fills in such a list only if it is empty.
    is_computed = not default and re.search(rf"\bnot self\.__{option}\b", source)
    return None if is_computed or (block, option) in _REPLACED else [*default]
