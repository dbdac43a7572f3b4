"""Keeps secrets out of messages and logs."""

import re
from collections.abc import Iterable

_registered_secrets: set[str] = set()


def register_secrets(values: Iterable[str]) -> None:
    """Register values for `redact` to hide by default, for logging code that has no access to the credentials."""
    _registered_secrets.update(values)


def redact(text: str, secrets: Iterable[str] = _registered_secrets) -> str:
    """Replace secrets with ***, and remove credentials from URLs."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return re.sub(r"(https?://)[^/\s]+@", r"\1", text)
