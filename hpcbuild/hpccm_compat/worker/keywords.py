"""Finds the keyword arguments that HPCCM ignores or misreads. Its classes accept **kwargs and validate nothing."""

import inspect
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hpcbuild.hpccm_compat.findings import Finding
from hpcbuild.util.errors import suggest

# A class whose __init__ ran, and the names of the keyword arguments that it received.
Call = tuple[type, Collection[str]]


def check_keywords(kind: str, keywords: Mapping[str, Any], calls: Sequence[Call], format: str) -> Iterator[Finding]:
    """Check the arguments of one object. `calls` includes the templates and blocks that it passed them on to."""
    for name, value in keywords.items():
        readers = [cls for cls, received in calls if name in received]
        is_list = {key: is_list for cls in reversed(readers) for key, is_list in _keywords(cls).items()}
        is_configure_flag = name.startswith(("disable", "enable", "with")) and any(
            cls.__name__ == "ConfigureMake" for cls in readers
        )
        if name not in is_list and not is_configure_flag:
            hint = suggest(name, is_list)
            hint = hint if hint.startswith("Did") else "Remove it."
            yield Finding(f"HPCCM ignores the argument '{name}' of {kind}()", hint)
        elif is_list.get(name) and isinstance(value, str) and len(value) > 1 and name != "_exclude_from":
            message = f"the argument '{name}' of {kind}() must be a list, or HPCCM uses each character as an item"
            yield Finding(message, f"Pass {name}={[value]!r}.")
    if kind == "baseimage":
        yield from _check_distro(keywords.get("_distro"), distro_names(calls[0][0]))
    elif kind == "environment" or (kind == "label" and format == "docker"):
        yield from _check_quoting(keywords.get("variables" if kind == "environment" else "metadata"))


def distro_names(baseimage: type) -> list[str]:
    return re.findall(r"__distro == '(\w+)'", _source(baseimage))


@cache
def _source(cls: type) -> str:
    return Path(inspect.getfile(cls)).read_text(encoding="utf-8")


@cache
def _keywords(cls: type) -> dict[str, bool]:
    """Return the keywords that a class reads, and whether the default of each is a list."""
    matches = re.findall(r"""kwargs\.(?:get|pop)\(\s*['"](\w+)['"](,\s*\[)?""", _source(cls))
    return {name: bool(bracket) for name, bracket in matches}


def _check_distro(distro: object, names: Sequence[str]) -> Iterator[Finding]:
    if distro and str(distro).lower() not in names:
        yield Finding(f"HPCCM ignores the unknown _distro '{distro}'", f"Choose from: {', '.join(names)}.")


def _check_quoting(values: object) -> Iterator[Finding]:
    for name, value in values.items() if isinstance(values, Mapping) else ():
        try:
            is_valid = bool(re.search(r"\$[({]|`", str(value))) or len(shlex.split(str(value))) <= 1
        except ValueError:
            is_valid = False
        if not is_valid:
            message = f"the value of {name} contains a space or a quote, and HPCCM does not quote it"
            yield Finding(message, "Pass the value through shlex.quote().")
