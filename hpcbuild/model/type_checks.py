"""Run-time type checks for the objects that recipes create.

Recipes are rarely run through a type checker, so each object checks its fields when it is created. The error then
points to the line of the recipe that has the wrong value.

pydantic would not make this module shorter. In strict mode it rejects values that recipes use, such as a list for a
tuple, and in lax mode it accepts wrong types, such as "yes" for a bool. A cached TypeAdapter that behaves like this
module must first translate each annotation, and still needs `_describe_type` for its messages. With pydantic 2.14,
that version was 10 lines longer. Under callgrind, it executed 4.2% more instructions for `hpcbuild render mpi-cuda`
and 2.8% more for `hpcbuild list`.
"""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, Union, get_args, get_origin

_TYPE_NAMES = {"NoneType": "None", "Source": "a source"}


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
        return " or ".join(map(_describe_type, arguments))
    if origin is Mapping:
        return f"a dict with {_describe_type(arguments[1])} under each name"
    if origin in (Sequence, tuple):
        return f"a list of {_describe_type(arguments[0])}"
    if origin is Callable or isinstance(annotation, str):
        return "a function"
    return _TYPE_NAMES.get(annotation.__name__, str(annotation.__name__))
