"""Reads TOML into models, and turns each fault into a message with its file, line and remedy."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from hpcbuild.errors import BadInput, suggest
from hpcbuild.files import read_text, shown

Key = Sequence[str | int]
Model = TypeVar("Model", bound=BaseModel)


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        defer_build=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
    )


@dataclass(frozen=True)
class Document:
    """Keys and values from one place: a file, or the command line."""

    name: str
    folder: Path
    data: Mapping[str, Any]
    text: str = ""

    def place(self, key: Key) -> str:
        """Such as `images/a.toml:7: components.ucx.verbs`."""
        names = tuple(part for part in key if isinstance(part, str))
        lines = dict(reversed(list(_keys_with_lines(self.text))))
        line = next((lines[names[:n]] for n in range(len(names), 0, -1) if names[:n] in lines), None)
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
        return ": ".join(filter(None, [f"{self.name}:{line}" if line else self.name, dotted]))

    def validate(self, model: type[Model], under: Key = ()) -> Model:
        data: Any = self.data
        for part in under:
            data = data[part]
        try:
            return model.model_validate(data, context=self.folder)
        except ValidationError as error:
            faults = [
                f"{self.place([*under, *(part for part in fault['loc'] if part != '[key]')])}: "
                + _explain(fault, model)
                for fault in error.errors()
            ]
            raise BadInput("\n".join(faults)) from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    try:
        return Document(shown(path), path.absolute().parent, tomllib.loads(text), text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = 'Text and versions go in quotes, as in ucx = "1.19.1".'
        raise BadInput(f"{shown(path)} is not valid TOML: {error}", hint) from None


def split_key(dotted: str) -> tuple[str, ...]:
    """The parts of a dotted TOML key."""
    return tuple(a or b or c for a, b, c in re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^.\s]+))""", dotted))


def _keys_with_lines(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    # tomllib keeps no positions. A key inside an inline table is given the line of that table.
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[\[?([^\[\]=,]+)\]", line):
            table = split_key(header[1])
            yield table, number
        elif pair := re.match(r"\s*([^#={\[]+)=", line):
            yield table + split_key(pair[1]), number


_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "list_type": "a list, as in [...]",
    "dict_type": "a table",
    "model_type": "a table",
}


def _explain(fault: Mapping[str, Any], model: type[BaseModel]) -> str:
    if fault["type"] == "extra_forbidden":
        return f"unknown key. {suggest(fault['loc'][-1], keys_of(_table_at(model, fault['loc'][:-1])))}"
    if fault["type"] == "missing":
        return "this key is required"
    if fault["type"] in _EXPECTED:
        return f"must be {_EXPECTED[fault['type']]}, not {fault['input']!r}"
    return str(fault["msg"]).removeprefix("Value error, ")


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _table_at(model: type[BaseModel], key: Key) -> type[BaseModel]:
    parts = iter(key)
    for part in parts:
        annotation = dict(zip(keys_of(model), model.model_fields.values(), strict=True))[str(part)].annotation
        # A dict or a list of tables uses up one more part of the key: its name or index.
        if getattr(annotation, "__origin__", None) in (dict, list):
            next(parts, None)
        model = next(_models_in(annotation))
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
