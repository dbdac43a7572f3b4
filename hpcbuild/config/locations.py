"""Finds the document that is responsible for a key of a merged image."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from hpcbuild.config.documents import EXTEND, Document, normalize_key


def find_key(documents: Sequence[Document], key: Sequence[str], message: str = "") -> tuple[Document, Sequence[str]]:
    """Return the document that last set a key or its closest parent table, and the key as it is written there.

    If several documents contribute to a list, prefer the one with an item that the error `message` names.
    """
    candidates = [(document, *found) for document in reversed(documents) for found in _matches(document.data, key)]
    depth = max(len(written) for _, written, _ in candidates)
    candidates = [candidate for candidate in candidates if len(candidate[1]) == depth]
    document, written, _ = candidates[0]
    if depth == len(key) and any(_is_extended(written[-1:], value) for _, written, value in candidates):
        document, written, _ = next((each for each in candidates if _words(each[2]) & _words(message)), candidates[0])
    return document, [*written, *key[depth:]]


def sets_key(document: Document, key: Sequence[str]) -> bool:
    return any(written == tuple(key) for written, _ in _matches(document.data, key))


def _matches(data: Any, key: Sequence[str], parents: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the longest leading parts of the key that exist, in their `extend-` or plain form, with their values."""
    values = {normalize_key(name): value for name, value in data.items()} if isinstance(data, dict) else {}
    # A component's name is not a list, even if another name adds the prefix to it.
    prefixes = ("",) if parents == ("components",) else (EXTEND, "")
    names = [prefix + key[0] for prefix in prefixes if key and normalize_key(prefix + key[0]) in values]
    for name in names:
        yield from _matches(values[normalize_key(name)], key[1:], (*parents, name))
    if not names:
        yield parents, data


def _is_extended(written: Sequence[str], value: Any) -> bool:
    names = [*written, *(value if isinstance(value, dict) else ())]
    return any(normalize_key(name).startswith(EXTEND) for name in names)


def _words(value: Any) -> set[str]:
    """Return the words in a value. Only the last part of a path counts, because a message has the resolved path."""
    if isinstance(value, dict | list):
        return set().union(*map(_words, value.values() if isinstance(value, dict) else value))
    return {PurePosixPath(word).name for word in re.findall(r"[\w./+-]*\w", str(value).lower())}
