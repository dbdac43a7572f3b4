"""Turns `--set KEY=VALUE` into one more layer over an image file."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcbuild.config.documents import Document, normalize_key, split_key
from hpcbuild.util.errors import ConfigError

# The key that a table's short form stands for, as in ucx = "1.19.1".
_SHORT_FORMS = {("base",): "image", ("components", "*"): "version"}


def overrides_document(assignments: Sequence[str]) -> Document:
    data: dict[str, Any] = {}
    for assignment in assignments:
        dotted, equals, text = assignment.partition("=")
        key = split_key(dotted)
        if not equals or not key:
            raise ConfigError(f"--set {assignment}: not KEY=VALUE", "Such as --set components.ucx.version=1.18.1")
        key = (normalize_key(key[0]), *key[1:])
        if key[0] in ("labels", "files") and len(key) > 2:  # their names have dots of their own
            key = (key[0], ".".join(key[1:]))
        always_text = len(key) > 1 and key[-2].lower() in ("env", "labels")
        _assign(data, key, text if always_text else _value(assignment, text))
    return Document("command line", Path.cwd(), data)


def _value(assignment: str, text: str) -> Any:
    """Numbers stay text, so that version 1.20 does not become 1.2."""
    if text not in ("true", "false") and not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        hint = 'Quote each text in a list or table, as in ["a", "b"].'
        raise ConfigError(f"--set {assignment}: the value is not valid TOML", hint) from None


def _assign(table: dict[str, Any], key: tuple[str, ...], value: Any) -> None:
    shape = (key[0], "*") if len(key) == 2 else key
    if shape in _SHORT_FORMS and isinstance(value, str):
        key = (*key, _SHORT_FORMS[shape])
    for part in key[:-1]:
        if not isinstance(table.get(part), dict):
            table[part] = {}
        table = table[part]
    table[key[-1]] = value
