"""Matches findings against the built-in waivers in waivers.toml."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from hpcbuild.cuda.libraries import split_soname


@dataclass(frozen=True)
class BuiltInWaiver:
    rules: Sequence[str]
    paths: Sequence[str]
    reason: str
    libraries: Sequence[str] = ()


@cache
def built_in_waivers() -> list[BuiltInWaiver]:
    import tomllib  # imported lazily, because an audit without findings does not need it

    tables = tomllib.loads(Path(__file__).with_name("waivers.toml").read_text())["waivers"]
    return [BuiltInWaiver(**table) for table in tables]


def built_in_waiver(rule: str, *paths: str, library: str = "") -> str | None:
    """Return the reason of a waiver that covers all of `paths`, and `library` if one is missing or lacks a symbol."""
    for waiver in built_in_waivers():
        if (
            rule in waiver.rules
            and (split_soname(library)[0] in waiver.libraries if library else not waiver.libraries)
            and all(any(fnmatchcase(path, pattern) for pattern in waiver.paths) for path in paths)
        ):
            return waiver.reason
    return None
