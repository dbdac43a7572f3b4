"""Generates the JSON Schemas that editors use for completion and validation."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hpcbuild.config.image_file import ImageTable
from hpcbuild.config.project import Project, Settings
from hpcbuild.util.errors import ConfigError

_JSON_TYPES = {bool: "boolean", int: "integer", str: "string"}


def json_schema(project: Project, kind: str) -> str:
    """Return the schema for image files or for settings. The former includes the options of the project's recipes."""
    schema = (ImageTable if kind == "image" else Settings).model_json_schema()
    if kind == "image":
        components = schema["properties"]["components"]
        common = components["additionalProperties"]
        components["properties"] = {name: {"allOf": [common, specific]} for name, specific in _recipe_schemas(project)}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


def _recipe_schemas(project: Project) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in project.recipes():
        with suppress(ConfigError):  # a broken recipe affects only the images that use it
            recipe = project.recipe(name)
            options = {
                key: {"description": option.help, "default": option.default, "type": _JSON_TYPES[type(option.default)]}
                | ({"enum": [*option.choices]} if option.choices else {})
                for key, option in recipe.options.items()
            }
            yield name, {"description": recipe.summary, "properties": options}
