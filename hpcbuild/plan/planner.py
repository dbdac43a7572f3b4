"""Makes the plan for one image."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from hpcbuild.config.build_systems import PIP
from hpcbuild.config.extends import Image
from hpcbuild.config.project import Project
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.lock.lockfile import Lock, find_lock, is_truncated, read_lock
from hpcbuild.model.manifest import Waiver
from hpcbuild.plan import pins
from hpcbuild.plan.base import plan_base
from hpcbuild.plan.components import Resolver, check_from
from hpcbuild.plan.conda import solved_together
from hpcbuild.plan.model import Component, Plan
from hpcbuild.plan.validation import any_usable_sm, check_sm, check_versions
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError, ErrorCollector, VerificationError, suggest
from hpcbuild.util.files import display_path
from hpcbuild.util.limits import MAX_COMPONENTS


def apply_lock_file(project: Project, image: Image, plan: Plan, *, locked: bool = False) -> Plan:
    """Follow the image's lock, or else that of one it extends, as far as it still holds."""
    path, is_own = find_lock(project, image)
    if locked and not is_own:
        raise VerificationError(f"--locked was given, and {plan.name} has no lock", "Run `hpcbuild lock`.")
    warnings = []
    if path:
        lock = read_lock(path)
        if is_own and (reasons := "; ".join(stale_reasons(plan, lock, path))):
            if locked:
                raise VerificationError(f"{display_path(path)} is stale: {reasons}", "Run `hpcbuild lock`.")
            warnings.append(f"{display_path(path)} is stale, and only its other pins are followed: {reasons}")
        plan = pins.apply_lock(plan, lock)
    return replace(plan, warnings=(*plan.warnings, *warnings, *_unverified(plan.components)))


def stale_reasons(plan: Plan, lock: Lock, path: Path) -> list[str]:
    return [*pins.disagreements(plan, lock), *(["it is truncated"] if is_truncated(path, lock) else [])]


def create_plan(project: Project, image: Image, sm: SmList | None = None, *, needs_sm: bool = True) -> Plan:
    """No source depends on the SM list, so a plan that is only locked or fetched takes any SM where it has none."""
    errors = ErrorCollector(image.errors)
    machines = []
    for name in image.table.on:
        with errors.collect(), image.at("on"):
            machines.append(project.hardware.find(name))
    with errors.collect(), image.at("sm"):
        if sm is None and image.table.sm is not None:
            sm = parse_sm_list(image.table.sm, lambda: project.hardware)
    for destination, path in image.table.files.items():
        with errors.collect(), image.at("files", destination):
            if not path.exists():
                raise ConfigError(f"{path} does not exist", "Paths are relative to the image file.")
    with errors.collect():
        base = plan_base(image)
        fabrics = sorted({machine.fabric for machine in machines if machine.fabric})
        components = _with_needs(Resolver(project, image, base, fabrics, errors))
    errors.raise_any()

    components = _in_order(solved_together(image, components))
    check_versions(image, components)
    named = sm or SmList()
    sm = SmList([*named, *(Sm(m.sm) for m in machines if m.sm not in {each.number for each in named})])
    sm = sm if sm or needs_sm else any_usable_sm(components)
    check_sm(sm, base, components)
    warnings = []
    if sm and TOOLKIT not in components:
        warnings.append("the image has no CUDA toolkit, so the SM list has no effect")
        sm = SmList()
    checks = [check for component in components.values() for check in component.checks]
    waivers = [waiver for component in components.values() for waiver in component.waivers]
    return Plan(
        name=image.name,
        table=image.table,
        base=base,
        sm=sm,
        components=components,
        checks=(*checks, *map(check_from, image.table.checks)),
        waivers=(*waivers, *(Waiver(**table.model_dump()) for table in image.table.waivers)),
        warnings=tuple(warnings),
    )


def _with_needs(resolver: Resolver) -> dict[str, Component]:
    image, errors = resolver.image, resolver.errors
    tables = image.table.components
    if len(tables) > MAX_COMPONENTS:
        raise ConfigError(f"{image.name} has more than {MAX_COMPONENTS} components", "Split it into several images.")
    waiting = [name for name, table in tables.items() if table]
    waiting += [TOOLKIT] if resolver.base.cuda else []
    waiting += [PIP] if image.table.pip else []
    for_fabrics = [name for fabric in resolver.fabrics for name in resolver.project.hardware.fabrics[fabric]]
    waiting += [name for name in for_fabrics if name not in tables]
    known = {*waiting, *resolver.project.recipes(), *map(str, image.invalid_components)}
    for name in tables.keys() - known - {*for_fabrics}:
        with errors.collect(), image.at("components", name):
            if image.mentions("components", name) == 1:
                raise ConfigError(f"there is no '{name}' to remove", suggest(name, known))

    components: dict[str, Component] = {}
    seen = image.invalid_components
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        with errors.collect():
            components[name] = resolver.component(name)
        for need in components[name].needs if name in components else ():
            with errors.collect():
                if need in tables and not tables[need]:
                    with image.at("components", need):
                        raise ConfigError(f"{need} is removed, but {name} needs it", f"Keep it, or remove {name} too.")
                if need not in known:
                    with image.at("components", name, "needs"):
                        raise ConfigError(f"{name} needs '{need}', which is unknown", suggest(need, known))
                waiting.append(need)
    return components


def _in_order(components: Mapping[str, Component]) -> dict[str, Component]:
    """Each after its needs, and otherwise by name, so that the file's order changes nothing."""
    sorter = TopologicalSorter({name: components[name].needs for name in sorted(components)})
    try:
        return {name: components[name] for name in sorter.static_order()}
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        raise ConfigError(f"components need each other in a circle: {circle}", "Remove one need.") from None


def _unverified(components: Mapping[str, Component]) -> list[str]:
    names = []
    for component in components.values():
        names += [str(component)] if handler_for(component.source).is_unverified else []
        extra_sources = component.extra_sources.items()
        names += [f"{component.name}'s {key}" for key, source in extra_sources if handler_for(source).is_unverified]
    warning = f"no sha256 or commit is known for these, so they are not verified: {', '.join(names)}"
    return [f"{warning}. `hpcbuild lock` pins them"] if names else []
