"""Gives each list key an `extend-` form, which appends to the list instead of replacing it."""

import operator
from dataclasses import dataclass
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import Field, create_model

from hpcbuild.config.documents import EXTEND, Table, toml_fields
from hpcbuild.config.values import Shorthand

Data = dict[str, Any]


@dataclass(frozen=True)
class Extension:
    """Items that have not yet been appended to a list. The SM list is a string, so its items are too."""

    items: Any


@cache
def extensible(model: type[Table]) -> type[Table]:
    """Return a model that also accepts `extend-KEY` for each list in `model` and in its nested tables."""
    fields: Data = {}
    for name, field in model.model_fields.items():
        annotation = _with_extensible_tables(field.rebuild_annotation())
        default = {"default_factory": field.default_factory} if field.default_factory else {"default": field.default}
        fields[name] = (annotation, Field(**default))
        if _accepts_list(annotation):
            description = f"Appends to `{field.alias}` instead of replacing it."
            fields[f"extend_{name}"] = (annotation, Field(default_factory=list, description=description))
    return create_model(model.__name__, __base__=model, __doc__=model.__doc__, **fields)


def _with_extensible_tables(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return extensible(annotation)
    origin, arguments = get_origin(annotation), tuple(map(_with_extensible_tables, get_args(annotation)))
    if arguments == get_args(annotation):
        return annotation
    return reduce(operator.or_, arguments) if origin in (Union, UnionType) else origin[arguments]


def _accepts_list(annotation: Any) -> bool:
    if isinstance(annotation, Shorthand):
        return "array" in annotation.json_types
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(map(_accepts_list, get_args(annotation)))
    return get_origin(annotation) is list


def with_plain_keys(value: Any) -> Any:
    """Dump the keys that a table sets. `extend-KEY` is appended to KEY, or becomes an Extension."""
    if isinstance(value, list):
        return [with_plain_keys(item) for item in value]
    if isinstance(value, dict):
        return {key: with_plain_keys(item) for key, item in value.items()}
    if not isinstance(value, Table):
        return value
    plain, extensions = dict(value.model_extra or {}), {}
    for key, name in zip(toml_fields(type(value)), type(value).model_fields, strict=True):
        if name in value.model_fields_set:
            item = with_plain_keys(getattr(value, name))
            if key.startswith(EXTEND):
                extensions[key.removeprefix(EXTEND)] = _as_extension(item)
            else:
                plain[key] = item
    return merge(plain, extensions)


def _as_extension(value: Any) -> Any:
    if isinstance(value, dict):  # such as extend-packages = { build = [...] }
        return {key: _as_extension(item) for key, item in value.items()}
    return value if isinstance(value, Extension) else Extension(value)


def merge(inherited: Any, new: Any) -> Any:
    """Merge tables recursively, and append extensions. Any other value replaces the inherited one."""
    if isinstance(inherited, dict) and isinstance(new, dict):
        return inherited | {key: merge(inherited.get(key), value) for key, value in new.items()}
    if inherited is None or not isinstance(new, Extension):
        return new
    if isinstance(inherited, Extension):
        return Extension(merge(inherited.items, new))
    if isinstance(inherited, str) and isinstance(new.items, str):
        return f"{inherited},{new.items}"
    # The value of a block's option is validated later, and may not be a list.
    return [*inherited, *new.items] if isinstance(inherited, list) else inherited


def without_extensions(value: Any) -> Any:
    """Replace each Extension with its items, as if it extended an empty list."""
    if isinstance(value, list):
        return [without_extensions(item) for item in value]
    if isinstance(value, dict):
        return {key: without_extensions(item) for key, item in value.items()}
    return without_extensions(value.items) if isinstance(value, Extension) else value
