"""Keeps secrets out of messages and logs."""

import re
from collections.abc import Iterable

_known: set[str] = set()


def register_secrets(values: Iterable[str]) -> None:
    """For code that logs, and is not given the credentials."""
    _known.update(values)


def redact(text: str, secrets: Iterable[str] = _known) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return re.sub(r"(https?://)[^/\s]+@", r"\1", text)
