"""Converts frozen dataclasses to JSON values and back, following their type annotations.

pydantic is not used, because it takes long to import, and accepts neither dataclasses as keys nor undecodable names.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints


class Codec(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


@cache
def codec_for(annotation: Any) -> Codec:
    """Raise TypeError for a type that has no JSON form here."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (str, int, float, bool) or origin is Literal:
        return Codec(lambda value: value, lambda data: data)
    if annotation is bytes:
        return Codec(lambda value: base64.b64encode(value).decode(), base64.b64decode)
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        return _optional(codec_for(arguments[0]))
    if origin in (frozenset, list, Sequence) or (origin is tuple and arguments[-1] is ...):
        return _collection(codec_for(arguments[0]), list if origin is Sequence else origin)
    if origin is tuple:
        return _record(arguments, lambda value: value, lambda *items: items)
    if origin in (Mapping, dict):
        pairs = _collection(_record(arguments, lambda value: value, lambda *items: items), dict)
        return Codec(lambda value: pairs.encode(value.items()), pairs.decode)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return Codec(lambda value: value.value, annotation)
    if isinstance(annotation, type) and is_dataclass(annotation):
        return _dataclass(annotation)
    raise TypeError(f"{annotation} has no JSON form")


def _optional(item: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else item.encode(value),
        lambda data: None if data is None else item.decode(data),
    )


def _collection(item: Codec, create: Callable[[Any], Any]) -> Codec:
    return Codec(lambda value: [*map(item.encode, value)], lambda data: create(map(item.decode, data)))


def _dataclass(kind: Any) -> Codec:
    names, hints = [field.name for field in fields(kind)], get_type_hints(kind)
    return _record(
        [hints[name] for name in names],
        lambda value: [getattr(value, name) for name in names],
        lambda *items: kind(**dict(zip(names, items, strict=True))),
    )


def _record(annotations: Sequence[Any], split: Callable[[Any], Any], create: Callable[..., Any]) -> Codec:
    codecs = [*map(codec_for, annotations)]
    return Codec(
        lambda value: [codec.encode(item) for codec, item in zip(codecs, split(value), strict=True)],
        lambda data: create(*[codec.decode(item) for codec, item in zip(codecs, data, strict=True)]),
    )
