"""Finds the Python that the image runs as `python3`, and makes every wheel, extension and recipe use it."""

from collections.abc import Mapping

from hpcbuild.config.project import SHIPPED
from hpcbuild.plan.model import Component, dependency_names
from hpcbuild.sources.kinds import handler_for

PYTHON = "python"


def interpreter_names(components: Mapping[str, Component]) -> tuple[str, ...]:
    """Return the components that may put another `python3` on PATH, with their dependencies, in build order."""
    providers = [component for component in components.values() if _may_provide_python(component)]
    names = {name for c in providers for name in (c.name, *dependency_names(components, c))}
    return tuple(name for name in components if name in names)


def _may_provide_python(component: Component) -> bool:
    if component.name == PYTHON:
        return True
    is_shipped = component.recipe_file and component.recipe_file.is_relative_to(SHIPPED)
    return handler_for(component.source).may_provide_python and not is_shipped
