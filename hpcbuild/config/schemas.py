"""JSON Schemas, for editors."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hpcbuild.config.image_file import ImageTable
from hpcbuild.config.project import Project, Settings
from hpcbuild.util.errors import ConfigError

_TYPES = {bool: "boolean", int: "integer", str: "string"}


def json_schema(project: Project, kind: str) -> str:
    """That of image files knows the project's components, and their options."""
    schema = (ImageTable if kind == "image" else Settings).model_json_schema()
    if kind == "image":
        components = schema["properties"]["components"]
        any_one = components["additionalProperties"]
        components["properties"] = {name: {"allOf": [any_one, own]} for name, own in _recipes(project)}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


def _recipes(project: Project) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in project.recipes():
        with suppress(ConfigError):  # a broken recipe breaks only its own images
            recipe = project.recipe(name)
            options = {
                key: {"description": option.help, "default": option.default, "type": _TYPES[type(option.default)]}
                | ({"enum": [*option.choices]} if option.choices else {})
                for key, option in recipe.options.items()
            }
            yield name, {"description": recipe.summary, "properties": options}
