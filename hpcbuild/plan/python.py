"""Plans one Python environment from the image's requirements, those of its recipes, and those of its own projects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from hpcbuild.config.build_systems import PIP, sm_variables
from hpcbuild.config.extends import Image
from hpcbuild.config.requirements import read_requirements
from hpcbuild.model.build import INSTALL_WHEELS, WHEELS, WORK_DIR, Build
from hpcbuild.model.platforms import PLATFORMS
from hpcbuild.model.requirements import Requirements
from hpcbuild.model.sources import Pin, PythonPackages
from hpcbuild.plan.base import resolve_base
from hpcbuild.plan.model import Component, Plan, PythonEnvironment, dependency_names
from hpcbuild.plan.python_keys import lock_key
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError, ErrorCollector
from hpcbuild.util.quoting import Shell, command

UV, UV_VERSION = "uv", "0.14.0"
# The tags and the checksum of its wheel for each machine. A lock file keeps the release that it was written with.
_UV_WHEELS = {
    "x86_64": (
        "manylinux2014_x86_64.manylinux_2_17_x86_64",
        "db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66",
    ),
    "aarch64": (
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "8e0f49f43a6b8dffa1101e53543e751f8ef2b89e2554b820dfd556bc4a4ae3c3",
    ),
}
_IMPLIED_PIP_FLAGS = ("--no-build-isolation", "--no-cache-dir", "--no-deps", "--no-index", "--use-pep517")


def read_image_requirements(image: Image) -> tuple[Image, Requirements]:
    """Read the requirements, and add a component for each one that is built from a directory, archive or repository."""
    errors = ErrorCollector(image.errors)
    with errors.collect():
        version = image.table.python or resolve_base(image).distro.python
        markers = {
            "python_version": ".".join(version.split(".")[:2]),
            "python_full_version": ".".join([*version.split("."), "0"][:3]),
            "platform_machine": PLATFORMS[image.table.platform],
        }
        return read_requirements(image, markers)
    if image.table.requirements:  # the other components may depend on those that could not be read
        errors.raise_if_any()
    return read_requirements(replace(image, table=image.table.model_copy(update={"pip": []})), {})


def pip_requirements(image: Image, requirements: Requirements | None) -> Sequence[str] | None:
    """Return the requirements of the component `pip`, or None if the image has no use for it."""
    table = image.table
    if requirements is None:
        return table.pip or None
    has_project = any(component and component.build == PIP for component in table.components.values())
    return requirements.packages if requirements.packages or table.requirements or has_project else None


def with_pip_last(components: Mapping[str, Component]) -> dict[str, Component]:
    """Make `pip` depend on the components whose packages it keeps, so that it precedes them on PYTHONPATH."""
    if PIP not in components:
        return dict(components)
    needs = {
        name: ""
        for name, component in components.items()
        if name != PIP and installed_requirements(component) and PIP not in dependency_names(components, component)
    }
    return {**components, PIP: replace(components[PIP], needs={**components[PIP].needs, **needs})}


def installed_requirements(component: Component) -> Sequence[str]:
    """The wheels of a recipe that compiles its source are mostly build tools, so they do not count."""
    is_compiled = component.source and not handler_for(component.source).is_wheel
    is_importable = "PYTHONPATH" in component.paths and component.recipe_file and not is_compiled
    return component.pip or (handler_for(component.extra_sources.get(WHEELS)).requirements if is_importable else ())


def with_environment(plan: Plan, requirements: Requirements) -> Plan:
    """Give each component that takes part in the resolution a source for its pins, and the steps that install them."""
    components = dict(plan.components)
    projects = [name for name in components if (table := plan.table.components.get(name)) and table.build == PIP]
    targets = {n: PIP if c.pip else WHEELS for n, c in components.items() if c.pip or n in (PIP, *projects)}
    plan = replace(plan, warnings=(*plan.warnings, *requirements.warnings))
    if not targets:
        return plan
    _validate_python(plan, requirements)
    environment = PythonEnvironment(
        requirements=requirements,
        targets=targets,
        recipes={name: installed for name, c in components.items() if (installed := installed_requirements(c))},
        provided=dict(_provided_packages([c for name, c in components.items() if name not in projects])),
        projects=projects,
    )
    for name, key in targets.items():
        component = components[name]
        request = lock_key(plan, environment, component)
        packages = PythonPackages(request, Requirements() if component.pip else requirements)
        recipe = component.recipe
        if not component.pip:
            recipe = replace(recipe, build=partial(_build_project, component) if name in projects else lambda b: [])
        args = tuple(arg for arg in component.args if name not in projects or arg not in _IMPLIED_PIP_FLAGS)
        sources = {**component.extra_sources, key: packages, UV: _installer(component.spec.machine)}
        components[name] = replace(component, recipe=recipe, args=args, extra_sources=sources)
    return replace(plan, components=components, python=environment)


def _installer(machine: str) -> PythonPackages:
    tags, sha256 = _UV_WHEELS[machine]
    pin = Pin(UV, UV_VERSION, f"uv-{UV_VERSION}-py3-none-{tags}.whl", sha256)
    return PythonPackages("wheels: the installer", Requirements(), (pin,), is_tool=True)


def _build_project(component: Component, b: Build) -> list[object]:
    handler = handler_for(component.source)
    if not (handler.is_wheel and handler.local_files):
        return [b._install_project(UV, sm_variables(b, component.device_code))]
    # Like every archive, the wheel has been unpacked.
    directory = f"{WORK_DIR}/wheel"
    pack = command(Shell("python3 -m zipfile -c"), f"{directory}/{handler.local_files.path.name}", Shell("./*"))
    return [b.shell(f"mkdir {directory}", pack, command(INSTALL_WHEELS, b.directory_of(UV), b.prefix, directory))]


def _validate_python(plan: Plan, requirements: Requirements) -> None:
    from packaging.specifiers import SpecifierSet

    version = plan.base.distro.python
    if (plan.base.may_have_own_python or plan.interpreters) and not plan.table.python:
        return  # the version may not be known
    for location, specifier in requirements.requires_python.items():
        if not any(f"{version}.{micro}" in SpecifierSet(specifier) for micro in range(30)):
            raise ConfigError(
                f"{location}: the project requires Python {specifier}, but the image has Python {version}",
                'Set `python` in the image file, for example python = "3.12".',
            )


def _provided_packages(components: Sequence[Component]) -> Iterator[tuple[str, str]]:
    from packaging.utils import canonicalize_name  # slow to import

    for component in (each for each in components if "PYTHONPATH" in each.paths and each.runtime):
        for source in (component.source, *component.extra_sources.values()):
            if package := handler_for(source).python_package:
                yield canonicalize_name(package[0]), package[1]
