"""Keeps a message short when one cause affects many files."""

from collections.abc import Sequence

MAX_NAMED = 3


def name_some(paths: Sequence[str]) -> str:
    *first, last = [*paths[:MAX_NAMED], *([f"{len(paths) - MAX_NAMED} more"] if len(paths) > MAX_NAMED else [])]
    return f"{', '.join(first)} and {last}" if first else last
