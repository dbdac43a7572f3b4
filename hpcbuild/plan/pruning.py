"""Matches the names in `prune-sm` with the image's components and Python packages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from hpcbuild.config.build_systems import PIP
from hpcbuild.config.extends import Image
from hpcbuild.config.project import recipe_errors
from hpcbuild.model.build import WHEELS
from hpcbuild.model.recipe import evaluate
from hpcbuild.model.requirements import normalize_name
from hpcbuild.plan.model import Component, Plan, Pruning
from hpcbuild.plan.python import installed_requirements
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError, ErrorCollector, suggest

KEY = "prune-sm"


@dataclass(frozen=True)
class Scope:
    """The files of one component that are pruned. It is false if there are none."""

    is_whole: bool = False
    packages: tuple[str, ...] = ()  # otherwise, globs for the names of its Python packages

    def __bool__(self) -> bool:
        return self.is_whole or bool(self.packages)

    def limited_to(self, packages: Iterable[str]) -> "Scope":
        names = [*packages]
        return replace(self, packages=tuple(glob for glob in self.packages if _matches(names, glob)))


def with_pruning(image: Image, plan: Plan, *, require_sm: bool) -> Plan:
    if not image.table.prune_sm:
        return plan
    pruning = Pruning(tuple(sorted({*map(normalize_name, image.table.prune_sm)})), image.location(KEY))
    plan = replace(plan, pruning=pruning)
    if require_sm and not plan.sm:
        raise ConfigError(
            f"{pruning.location}: there is no SM list to prune to",
            "Pass --sm, for example --sm 90, or set `sm` in the image file.",
        )
    validate_names(plan)
    return plan


def scope_of(plan: Plan, component: Component) -> Scope:
    scopes = [_scope(plan, component, name) for name in (plan.pruning.names if plan.pruning else ())]
    if any(scope.is_whole for scope in scopes):
        return Scope(is_whole=True)
    return Scope(packages=tuple(sorted({glob for scope in scopes for glob in scope.packages})))


def unconfirmed_names(plan: Plan) -> list[str]:
    """Return the names that match nothing so far. They may match a package that has not been resolved yet."""
    built = [component for component in plan.components.values() if component.is_built]
    known = [name for c in built for name in (*_own_names(c), *c.provides, *_known_packages(c))]
    return [name for name in (plan.pruning.names if plan.pruning else ()) if not _matches(known, name)]


def validate_names(plan: Plan) -> None:
    """Reject the names that select nothing. Call this again whenever the plan gets more pins."""
    if not plan.pruning:
        return
    errors = ErrorCollector()
    for name in plan.pruning.names:
        if not any(_scope(plan, component, name) for component in plan.components.values()):
            problem, hint = _why_unmatched(plan, name)
            with errors.collect():
                raise ConfigError(f"{plan.pruning.location}: {problem}", hint)
    errors.raise_if_any()


def _why_unmatched(plan: Plan, name: str) -> tuple[str, str]:
    components = plan.components.values()
    for component in components:
        if not component.is_built and _matches([component.name], name):
            return (
                f"cannot prune {component.name}, because the base image provides it, and its layers would keep the "
                "unpruned files",
                f"Remove '{name}' from the list, or use a base image without {component.name}.",
            )
        if _matches(component.provides, name):
            return f"cannot prune '{name}' alone, because it is part of {component}", f"Name {component.name} instead."
    choices = [each for c in components if c.is_built for each in (c.name, *c.provides, *_known_packages(c))]
    in_base = " A package of the base image cannot be pruned." if plan.base.may_have_own_python else ""
    return unmatched_message(name), f"{suggest(name, choices)}{in_base}".strip() or f"Remove `{KEY}`."


def unmatched_message(name: str) -> str:
    return f"'{name}' matches no component or Python package that the build installs"


def _scope(plan: Plan, component: Component, name: str) -> Scope:
    """Return what one name selects in a component."""
    if not component.is_built:
        return Scope()
    if _matches(_own_names(component), name):
        return Scope(is_whole=True)
    with recipe_errors(component.recipe_file):
        parts = evaluate(component.recipe.provided_packages, component.spec)
    globs = [normalize_name(glob) for part in parts if _matches([part], name) for glob in parts[part]]
    is_component = any(name == normalize_name(each) for c in plan.components.values() for each in (c.name, *c.provides))
    may_be_here = _has_unresolved_packages(component) and not is_component
    is_here = may_be_here or _matches(_known_packages(component), name)
    return Scope(packages=(*globs, *[name] * is_here))


def _own_names(component: Component) -> list[str]:
    """A component that only takes the libraries out of a wheel has no package metadata, so the wheel names it too."""
    package = handler_for(component.source).python_package
    return [component.name, *([package[0]] if package and "PYTHONPATH" not in component.paths else [])]


def _package_lists(component: Component) -> list[str]:
    """Return the extra sources that list the packages in the prefix. The others have only build tools."""
    has_list = component.name == PIP or installed_requirements(component)
    return [PIP if component.pip else WHEELS] if has_list else []


def _has_unresolved_packages(component: Component) -> bool:
    return any(not handler_for(component.extra_sources.get(key)).is_pinned for key in _package_lists(component))


def _known_packages(component: Component) -> Iterator[str]:
    if "PYTHONPATH" not in component.paths:
        return
    for source in (component.source, *component.extra_sources.values()):
        yield from (handler_for(source).python_package or ())[:1]
    for key in _package_lists(component):
        yield from (pin.name for pin in handler_for(component.extra_sources.get(key)).pinned_files if not pin.builds)


def _matches(names: Iterable[str], glob: str) -> bool:
    return any(fnmatchcase(normalize_name(name), glob) for name in names)
