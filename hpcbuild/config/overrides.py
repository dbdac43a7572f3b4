"""Converts `--set KEY=VALUE` arguments into a document that is merged on top of an image file."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcbuild.config.documents import Document, normalize_key, split_key
from hpcbuild.util.errors import ConfigError

# The key that each table's shorthand sets. For example, ucx = "1.19.1" sets `version`.
_SHORTHAND_KEYS = {("base",): "image", ("components", "*"): "version"}


def overrides_document(assignments: Sequence[str]) -> Document:
    data: dict[str, Any] = {}
    for assignment in assignments:
        dotted, equals, text = assignment.partition("=")
        key = split_key(dotted)
        if not equals or not key:
            raise ConfigError(
                f"--set {assignment}: the argument is not KEY=VALUE",
                "Use the form KEY=VALUE, for example --set components.ucx.version=1.18.1.",
            )
        key = (normalize_key(key[0]), *key[1:])
        if key[0] in ("labels", "files") and len(key) > 2:  # label names and file paths can contain dots
            key = (key[0], ".".join(key[1:]))
        is_string = len(key) > 1 and key[-2].lower() in ("env", "labels")
        _assign(data, key, text if is_string else _parse_value(assignment, text))
    return Document("command line", Path.cwd(), data)


def _parse_value(assignment: str, text: str) -> Any:
    """Parse the value of an assignment. Numbers stay strings, so that version 1.20 does not become 1.2."""
    if text not in ("true", "false") and not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        hint = 'Quote each string in a list or table, for example ["a", "b"].'
        raise ConfigError(f"--set {assignment}: the value is not valid TOML", hint) from None


def _assign(table: dict[str, Any], key: tuple[str, ...], value: Any) -> None:
    pattern = (key[0], "*") if len(key) == 2 else key
    if pattern in _SHORTHAND_KEYS and isinstance(value, str):
        key = (*key, _SHORTHAND_KEYS[pattern])
    for part in key[:-1]:
        if not isinstance(table.get(part), dict):
            table[part] = {}
        table = table[part]
    table[key[-1]] = value
