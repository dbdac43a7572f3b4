"""Finds the Python that the image runs as `python3`, and makes every wheel, extension and recipe use it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import ComponentTable
from hpcbuild.model.distros import parse_python_version, series_of
from hpcbuild.model.recipe import Check, evaluate
from hpcbuild.plan.components import PYTHON, ComponentResolver, is_shipped
from hpcbuild.plan.model import BaseImages, Component, dependency_names
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError, ErrorCollector

_VERSION = re.compile(r"3\.\d+(\.\d+)?")
_HEADER_PACKAGES = {"python3-dev", "python3-devel"}


def with_image_python(resolver: ComponentResolver) -> ComponentResolver:
    """Return a resolver whose recipes see the version of the image's Python, as far as a plan can know it."""
    image, base, stock = resolver.image, resolver.base, resolver.base.distro.stock
    table = image.table.components.get(PYTHON) or ComponentTable()
    providers = _listed_providers(resolver)
    is_own = resolver.has_own_python_component
    wanted = _wanted_version(image, None if is_own else table.version)
    if wanted:
        _reject_contradictions(image, wanted, providers, is_own)
    main = _main_provider(providers)
    in_conda = bool(main and handler_for(main.source).python_versions)
    version = wanted or (main and _version_of(main))
    # A name such as python:3.12-bookworm answers for 3.12, but not for 3.12.4.
    names = map(parse_python_version, (base.image, base.runtime))
    in_base = bool(version) and all(f"{name}.".startswith(f"{version}.") for name in names)
    use = "" if is_own else str(table.extra("use", "conda" if table.source else "")).lower()

    distro = base.distro
    if version or in_conda:
        series = series_of(version) if version else distro.python
        is_packaged = series == stock.python and not (in_conda or in_base or use == "conda")
        distro = replace(distro, python=series, python_is_packaged=is_packaged)
    resolver = replace(resolver, base=replace(base, distro=distro))
    if is_own:
        return resolver
    is_installed = in_conda or in_base or not wanted or wanted == stock.python
    settings = {"version": wanted or distro.python, "use": use or ("installed" if is_installed else "any")}
    return replace(resolver, python_table=table.model_copy(update={**settings, **(table.model_extra or {})}))


def link_interpreters(image: Image, base: BaseImages, components: Mapping[str, Component]) -> dict[str, Component]:
    """Make the components that use Python depend on those that may provide it, and fetch their wheels for it."""
    providers = [name for name, component in components.items() if _is_provider(image, component)]
    linked = _without_needs_on_python_users(components, providers)
    main = _main_provider([linked[name] for name in providers])
    if main:  # it comes last, so that it is first on PATH
        others = [name for name in providers if main.name not in (name, *dependency_names(linked, linked[name]))]
        linked[main.name] = _with_needs(linked[main.name], others)
    shipped = main if main and main.name == PYTHON and is_shipped(main.recipe_file) else None
    # A recipe that only needs the component `python` leaves the version to a conda source that asks for Python.
    is_set = image.table.python or PYTHON in image.table.components
    if wanted := shipped.version if shipped and is_set else image.table.python:
        linked |= {name: _with_version(linked[name], wanted) for name in providers if not shipped or name != PYTHON}

    interpreters, path = interpreter_names(image, linked), python_path(image.table.env, base, bool(providers))
    for name, component in linked.items():
        if name not in interpreters and _uses_python(component):
            linked[name] = _with_path(_with_needs(_with_wheels_for_python(component), providers), path)
        elif shipped and name == PYTHON:
            linked[name] = _with_path(component, path)
    return linked


def interpreter_names(image: Image, components: Mapping[str, Component]) -> tuple[str, ...]:
    """Return the components that may put another `python3` on PATH, with their dependencies, in the given order."""
    providers = [component for component in components.values() if _is_provider(image, component)]
    names = {name for c in providers for name in (c.name, *dependency_names(components, c))}
    return tuple(name for name in components if name in names)


def python_path(env: Mapping[str, str], base: BaseImages, has_interpreters: bool) -> str:
    """Return the image's own entries of PATH, if it may have several Pythons for them to choose from."""
    return env.get("PATH", "") if base.may_have_own_python or has_interpreters else ""


def _is_provider(image: Image, component: Component) -> bool:
    if component.name == PYTHON:
        return not _needs_wheels(component)  # otherwise it is a Python project that happens to have this name
    table = image.table.components.get(component.name)
    is_listed = not is_shipped(component.recipe_file) or bool(table and table.source and not table.source.name)
    return is_listed and handler_for(component.source).may_provide_python


def _listed_providers(resolver: ComponentResolver) -> list[Component]:
    """Resolve the user's own providers ahead of the other components. Their errors are reported with the others'."""
    resolver, components = replace(resolver, errors=ErrorCollector()), []
    own_recipes = {name for name, file in resolver.project.recipes().items() if not is_shipped(file)}
    tables = {PYTHON: ComponentTable()} if resolver.image.table.python else {}
    for name, table in {**tables, **resolver.image.table.components}.items():
        if table and (resolver.has_own_python_component if name == PYTHON else table.source or name in own_recipes):
            with suppress(ConfigError):
                components.append(resolver.resolve(name))
    return [component for component in components if _is_provider(resolver.image, component)]


def _main_provider(providers: Iterable[Component]) -> Component | None:
    """Return the component `python`, or else the last by name of those that ask conda-forge for Python."""
    certain = [c for c in providers if c.name == PYTHON or handler_for(c.source).python_versions]
    return max(certain, key=lambda c: (c.name == PYTHON, c.name), default=None)


def _possible_versions(component: Component) -> list[str] | None:
    """Return the releases of Python that a provider can install, or None if it does not say."""
    versions = handler_for(component.source).python_versions
    if versions is None and component.name == PYTHON and _VERSION.fullmatch(component.version):
        return [component.version]
    return versions


def _version_of(component: Component) -> str | None:
    series = {*map(series_of, _possible_versions(component) or ())}
    return series.pop() if len(series) == 1 else None


def _wanted_version(image: Image, component_version: str | None) -> str | None:
    key = image.table.python
    with image.at("components", PYTHON, "version"):
        if component_version and not _VERSION.fullmatch(component_version):
            raise ConfigError(f"'{component_version}' is not a Python version, such as 3.12")
        if key and component_version and not _agree(key, component_version):
            raise ConfigError(
                f"`python` is {key}, but the component python has version {component_version}",
                "Remove the component's version.",
            )
    return max(key or "", component_version or "", key=len) or None


def _agree(version: str, other: str) -> bool:
    return all(a == b for a, b in zip(version.split("."), other.split("."), strict=False))


def _reject_contradictions(image: Image, wanted: str, providers: Iterable[Component], is_own: bool) -> None:
    table = image.table.components.get(PYTHON)
    with image.at("components", PYTHON):
        if PYTHON in image.table.components and not table:
            raise ConfigError("cannot remove python, because `python` is set", "Keep the component, or unset `python`.")
        if is_own and table and table.build == "pip":
            raise ConfigError("the component name 'python' is needed for the key `python`", "Rename the component.")
    for component in providers:
        versions = _possible_versions(component)
        if versions is not None and not any(_agree(wanted, version) for version in versions):
            series = _version_of(component)
            found = f"Python {series}" if series and series != series_of(wanted) else "another version"
            with image.at("components", component.name):
                raise ConfigError(
                    f"the image asks for Python {wanted}, but {component.name} installs {found}",
                    f"Change `python`, or the version of Python in {component.name}.",
                )


def _needs_wheels(component: Component) -> bool:
    return any(handler_for(source).runs_pip for source in component.extra_sources.values())


def _uses_python(component: Component) -> bool:
    packages = component.packages
    return bool(
        packages._uses_python
        or _HEADER_PACKAGES & {*packages.build}
        or "PYTHONPATH" in {*component.paths, *component.env}
        or _needs_wheels(component)
        or evaluate(component.recipe.pip, component.spec)
    )


def _without_needs_on_python_users(components: Mapping[str, Component], providers: list[str]) -> dict[str, Component]:
    """Let a provider without build steps precede the components that use Python, even if it lists them in `needs`.

    Whatever depends on the provider gets those dependencies instead.
    """
    linked = dict(components)
    users = {name for name, c in components.items() if _uses_python(c) and (name == PYTHON or name not in providers)}
    for provider in (components[name] for name in providers):
        if provider.recipe_file or not handler_for(provider.source).is_prebuilt:
            continue
        later = [name for name in provider.needs if users & {name, *dependency_names(components, components[name])}]
        needs = {name: specifier for name, specifier in linked[provider.name].needs.items() if name not in later}
        linked[provider.name] = replace(linked[provider.name], needs=needs)
        for name, component in components.items() if later else ():
            if name not in providers and provider.name in dependency_names(components, component):
                linked[name] = _with_needs(linked[name], later)
    return linked


def _with_needs(component: Component, names: Iterable[str]) -> Component:
    return replace(component, needs=dict(sorted({**dict.fromkeys(names, ""), **component.needs}.items())))


def _with_path(component: Component, path: str) -> Component:
    entries = ":".join(filter(None, [path, component.env.get("PATH")]))
    return replace(component, env={**component.env, "PATH": entries}) if path else component


def _with_wheels_for_python(component: Component) -> Component:
    """Record the version in the sources, so that a lock file's pins for another one are not used."""
    distro = component.spec.distro
    if distro.python_is_packaged or distro.python == distro.stock.python:
        return component
    return replace(
        component,
        source=component.source and handler_for(component.source).for_python(distro.python),
        extra_sources={key: handler_for(s).for_python(distro.python) for key, s in component.extra_sources.items()},
    )


def _with_version(provider: Component, version: str) -> Component:
    """Constrain a provider's packages to the version. The user's own component `python` is checked for it too."""
    run = "python3 -c 'import platform; print(\"Python %s.\" % platform.python_version())'"
    checks = [Check("python: version", run, expect=f"Python {version}.")] if provider.name == PYTHON else []
    source = provider.source and handler_for(provider.source).with_python_constraint(version)
    return replace(provider, source=source, checks=(*provider.checks, *checks))
