"""Lists a project's images and components. A broken file is listed with its error, and hides no other."""

from typing import Any

from hpcbuild.config.extends import load_image
from hpcbuild.config.project import Project
from hpcbuild.util.errors import ErrorCollector, HpcbuildError


def describe_image(project: Project, name: str) -> dict[str, Any]:
    try:
        image = load_image(project, name)
        ErrorCollector(image.errors).raise_if_any()
    except HpcbuildError as error:
        return {"name": name, "status": "broken", "description": error.message}
    return {"name": name, "status": image.table.status, "description": image.table.description}


def describe_recipe(project: Project, name: str) -> dict[str, Any]:
    try:
        recipe = project.recipe(name)
    except HpcbuildError as error:
        return {"name": name, "version": "broken", "summary": error.message, "options": {}}
    options = {key: {"default": option.default, "help": option.help} for key, option in recipe.options.items()}
    return {"name": name, "version": recipe.version, "summary": recipe.summary, "options": options}
