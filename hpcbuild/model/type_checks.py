"""Run-time type checks for the objects that recipes create."""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, Union, get_args, get_origin


class Typed:
    """A base class for dataclasses that checks each field against its annotation."""

    def __post_init__(self) -> None:
        for name, annotation in type(self).__annotations__.items():
            if name != "_":
                require(getattr(self, name), annotation, f"{type(self).__name__}'s {name}")


def require(value: object, annotation: Any, label: str) -> None:
    """Raise a TypeError that starts with `label` if the value does not have the annotated type."""
    if not _has_type(value, annotation):
        raise TypeError(f"{label} must be {_describe_type(annotation)}, not {value!r:.80}")


def _has_type(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, argument) for argument in arguments)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_has_type(item, arguments[1]) for item in value.values())
    if origin in (Sequence, tuple):  # reject a string, which would be iterated character by character
        return isinstance(value, list | tuple) and all(_has_type(item, arguments[0]) for item in value)
    return callable(value) if origin is Callable or isinstance(annotation, str) else isinstance(value, annotation)


def _describe_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return "a source" if len(arguments) > 5 else " or ".join(map(_describe_type, arguments))
    if origin is Mapping:
        return f"a dict with {_describe_type(arguments[1])} under each name"
    if origin in (Sequence, tuple):
        return f"a list of {_describe_type(arguments[0])}"
    if origin is Callable or isinstance(annotation, str):
        return "a function"
    return str(annotation.__name__).removesuffix("Type")
