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


def redact_for_log(text: str) -> str:
    """Redact a value for --verbose, including the query of a URL, which may be a signature."""
    return re.sub(r"(https?://\S+?\?)\S+", r"\1***", redact(text))
