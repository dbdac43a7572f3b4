"""Reads TOML into models, and turns each fault into a message with its file, line and remedy."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hpcbuild.util.errors import ConfigError, suggest
from hpcbuild.util.files import display_path, read_text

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

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, data: Any) -> Any:
        return map_keys(data, normalize_key)


class SchemaError(ConfigError):
    def __init__(self, message: str, keys: Sequence[Key]) -> None:
        super().__init__(message)
        self.keys = keys


def normalize_key(key: str) -> str:
    return key.lower().replace("_", "-")


def map_keys(data: Any, change: Callable[[str], str]) -> Any:
    if not isinstance(data, dict):
        return data
    spellings: dict[str, str] = {}
    for key in data:
        if (first := spellings.setdefault(change(key), key)) != key:
            raise ValueError(f"'{first}' and '{key}' are one key. Remove one of them")
    return {new: data[old] for new, old in spellings.items()}


@dataclass(frozen=True)
class Document:
    """Keys and values from one place: a file, or the command line."""

    name: str
    directory: Path
    data: Mapping[str, Any]
    text: str = ""

    def place(self, key: Key) -> str:
        """Such as `images/a.toml:7: components.ucx.verbs`."""
        names = tuple(normalize_key(part) if isinstance(part, str) else part for part in key)
        lines = dict(reversed(list(_keys_with_lines(self.text))))
        line = next((lines[names[:n]] for n in range(len(names), 0, -1) if names[:n] in lines), None)
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
        return ": ".join(filter(None, [f"{self.name}:{line}" if line else self.name, dotted]))

    def validate(self, model: type[Model], under: Key = ()) -> Model:
        data: Any = self.data
        for part in under:
            data = data[part]
        try:
            return model.model_validate(data, context=self.directory)
        except ValidationError as error:
            errors = [
                f"{self.place([*under, *(part for part in fault['loc'] if part != '[key]')])}: "
                + _explain(fault, model)
                for fault in error.errors()
            ]
            raise SchemaError("\n".join(errors), [fault["loc"] for fault in error.errors()]) from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    try:
        return Document(display_path(path), path.absolute().parent, tomllib.loads(text), text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{display_path(path)} is not valid TOML: {error}", _remedy(text, str(error))) from None


def _remedy(text: str, complaint: str) -> str:
    """Text copied from a web page brings characters that look right, and are not."""
    if place := re.search(r"line (\d+), column (\d+)", complaint):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith("```"):
            return "Take out the lines of ```, which are Markdown's."
        if not rest[:1].isascii():
            name = unicodedata.name(rest[0], ascii(rest[0])).lower()
            return f"The character there is not ASCII ({name}). Type a plain space or quote, or put the text in quotes."
    return 'Text and versions go in quotes, as in ucx = "1.19.1".'


def split_key(dotted: str) -> tuple[str, ...]:
    """The parts of a dotted TOML key."""
    return tuple(a or b or c for a, b, c in re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^.\s]+))""", dotted))


def _keys_with_lines(text: str) -> Iterator[tuple[Key, int]]:
    # tomllib keeps no positions. A key inside an inline table is given the line on which that table starts.
    table: Key = ()
    last: Key = ()
    items: Counter[Key] = Counter()
    for number, line in enumerate(text.split("\n"), 1):
        header = re.match(r"\s*\[(\[?)([^\[\]=,]+)\]", line)
        if name := header or re.match(r"\s*()([^#={\[]+)=", line):
            last = (*(() if header else table), *split_key(normalize_key(name[2])))
            table = last if header else table
            yield last, number
        if (header and header[1]) or line.lstrip().startswith("{"):  # an item of a list
            item = (*last, items[last])
            items[last] += 1
            table = item if header else table
            yield item, number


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
