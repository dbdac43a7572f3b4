"""Makes the plan for one image."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.errors import BadInput, Faults, ProofFailed, suggest
from hpcbuild.files import shown
from hpcbuild.limits import COMPONENTS
from hpcbuild.plan import pins
from hpcbuild.plan.base import plan_base
from hpcbuild.plan.components import Resolver, check_from
from hpcbuild.plan.conda import solved_together
from hpcbuild.plan.model import Component, Plan
from hpcbuild.plan.origins import is_unpinned
from hpcbuild.plan.rules import any_usable_sm, check_sm, check_versions
from hpcbuild.spec.layers import Image
from hpcbuild.spec.lock import Lock, find_lock, is_truncated, read_lock
from hpcbuild.spec.manifest import Waiver
from hpcbuild.spec.own import PIP
from hpcbuild.spec.project import Project


def with_its_lock(project: Project, image: Image, plan: Plan, *, strictly: bool = False) -> Plan:
    """Follow the image's lock, or else that of one it extends, as far as it still holds."""
    path, is_own = find_lock(project, image)
    if strictly and not is_own:
        raise ProofFailed(f"--locked was given, and {plan.name} has no lock", "Run `hpcbuild lock`.")
    warnings = []
    if path:
        lock = read_lock(path)
        if is_own and (reasons := "; ".join(why_stale(plan, lock, path))):
            if strictly:
                raise ProofFailed(f"{shown(path)} is stale: {reasons}", "Run `hpcbuild lock`.")
            warnings.append(f"{shown(path)} is stale, and only its other pins are followed: {reasons}")
        plan = pins.follow(plan, lock)
    return replace(plan, warnings=(*plan.warnings, *warnings, *_unverified(plan.components)))


def why_stale(plan: Plan, lock: Lock, path: Path) -> list[str]:
    return [*pins.disagreements(plan, lock), *(["it is truncated"] if is_truncated(path, lock) else [])]


def make_plan(project: Project, image: Image, sm: SmList | None = None, *, needs_sm: bool = True) -> Plan:
    """No source depends on the SM list, so a plan that is only locked or fetched takes any SM where it has none."""
    faults = Faults(image.faults)
    machines = []
    for name in image.table.on:
        with faults.gathering(), image.at("on"):
            machines.append(project.hardware.find(name))
    with faults.gathering(), image.at("sm"):
        if sm is None and image.table.sm is not None:
            sm = parse_sm_list(image.table.sm, lambda: project.hardware)
    for destination, path in image.table.files.items():
        with faults.gathering(), image.at("files", destination):
            if not path.exists():
                raise BadInput(f"{path} does not exist", "Paths are relative to the image file.")
    with faults.gathering():
        base = plan_base(image)
        fabrics = sorted({machine.fabric for machine in machines if machine.fabric})
        components = _with_needs(Resolver(project, image, base, fabrics, faults))
    faults.raise_any()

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
    image, faults = resolver.image, resolver.faults
    tables = image.table.components
    if len(tables) > COMPONENTS:
        raise BadInput(f"{image.name} has more than {COMPONENTS} components", "Split it into several images.")
    waiting = [name for name, table in tables.items() if table]
    waiting += [TOOLKIT] if resolver.base.cuda else []
    waiting += [PIP] if image.table.pip else []
    for_fabrics = [name for fabric in resolver.fabrics for name in resolver.project.hardware.fabrics[fabric]]
    waiting += [name for name in for_fabrics if name not in tables]
    known = {*waiting, *resolver.project.recipes(), *map(str, image.unsound)}
    for name in tables.keys() - known - {*for_fabrics}:
        with faults.gathering(), image.at("components", name):
            if image.mentions("components", name) == 1:
                raise BadInput(f"there is no '{name}' to remove", suggest(name, known))

    components: dict[str, Component] = {}
    seen = image.unsound
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        with faults.gathering():
            components[name] = resolver.component(name)
        for need in components[name].needs if name in components else ():
            with faults.gathering():
                if need in tables and not tables[need]:
                    with image.at("components", need):
                        raise BadInput(f"{need} is removed, but {name} needs it", f"Keep it, or remove {name} too.")
                if need not in known:
                    with image.at("components", name, "needs"):
                        raise BadInput(f"{name} needs '{need}', which is unknown", suggest(need, known))
                waiting.append(need)
    return components


def _in_order(components: Mapping[str, Component]) -> dict[str, Component]:
    """Each after its needs, and otherwise by name, so that the file's order changes nothing."""
    sorter = TopologicalSorter({name: components[name].needs for name in sorted(components)})
    try:
        return {name: components[name] for name in sorter.static_order()}
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        raise BadInput(f"components need each other in a circle: {circle}", "Remove one need.") from None


def _unverified(components: Mapping[str, Component]) -> list[str]:
    names = []
    for component in components.values():
        names += [str(component)] if is_unpinned(component.source) else []
        names += [f"{component.name}'s {key}" for key, source in component.extra_sources.items() if is_unpinned(source)]
    warning = f"no sha256 or commit is known for these, so they are not verified: {', '.join(names)}"
    return [f"{warning}. `hpcbuild lock` pins them"] if names else []
