"""Recipes are seldom type-checked, so what they construct checks itself, on the line that is at fault."""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, Union, get_args, get_origin


class Typed:
    """For a dataclass."""

    def __post_init__(self) -> None:
        for name, kind in type(self).__annotations__.items():
            if name != "_":
                require(getattr(self, name), kind, f"{type(self).__name__}'s {name}")


def require(value: object, kind: Any, what: str) -> None:
    if not _is(value, kind):
        raise TypeError(f"{what} must be {_in_words(kind)}, not {value!r:.80}")


def _is(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_is(value, part) for part in parts)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_is(item, parts[1]) for item in value.values())
    if origin in (Sequence, tuple):  # text would be taken letter by letter
        return isinstance(value, list | tuple) and all(_is(item, parts[0]) for item in value)
    return callable(value) if origin is Callable or isinstance(kind, str) else isinstance(value, kind)


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return "a source" if len(parts) > 5 else " or ".join(map(_in_words, parts))
    if origin is Mapping:
        return f"a dict with {_in_words(parts[1])} under each name"
    if origin in (Sequence, tuple):
        return f"a list of {_in_words(parts[0])}"
    return "a function" if origin is Callable or isinstance(kind, str) else str(kind.__name__).removesuffix("Type")
