"""Applies the pins of a lock file to a plan, and reports where the two differ."""

from collections.abc import Iterator
from dataclasses import replace

from hpcbuild.lock.lockfile import Lock, LockedSource, lock_key
from hpcbuild.model.sources import Source
from hpcbuild.plan.model import Component, Plan
from hpcbuild.sources.kinds import handler_for


def empty_lock(plan: Plan) -> Lock:
    return Lock(distro=plan.base.distro.name, platform=plan.table.platform)


def lockable_sources(plan: Plan) -> dict[str, Source]:
    """Return the sources that are downloaded, by their names in a lock file, such as `ucx` or `mpi4py.wheels`."""
    sources: dict[str, Source] = {}
    for component in plan.components.values():
        sources |= {component.name: component.source} if component.source else {}
        sources |= {f"{component.name}.{key}": source for key, source in component.extra_sources.items()}
    return {name: source for name, source in sources.items() if lock_key(source)}


def requested_os_packages(plan: Plan) -> list[str]:
    """Return the OS packages that the image file and the components list."""
    image_packages = [*plan.table.packages.build, *plan.table.packages.run]
    package_lists = [component.packages for component in plan.components.values()]
    return sorted({*image_packages, *(name for packages in package_lists for name in (*packages.build, *packages.run))})


def matches_platform(lock: Lock, plan: Plan) -> bool:
    return (lock.distro, lock.platform) == (plan.base.distro.name, plan.table.platform)


def lock_entry(lock: Lock, name: str, source: Source) -> LockedSource | None:
    """Return the lock file's entry, if it is still valid for this source."""
    entry, handler = lock.sources.get(name), handler_for(source)
    return entry if entry and entry.asks == handler.lock_key and handler.accepts(entry.resolution) else None


def apply_lock(plan: Plan, lock: Lock) -> Plan:
    """Return the plan with all the pins that are still valid applied."""
    if not matches_platform(lock, plan):
        return plan

    def pin_source(name: str, source: Source) -> Source:
        entry = lock_entry(lock, name, source)
        return handler_for(source).with_pin(entry.resolution) if entry else source

    def pin_component(component: Component) -> Component:
        extra_sources = {
            key: pin_source(f"{component.name}.{key}", source) for key, source in component.extra_sources.items()
        }
        return replace(
            component,
            source=component.source and pin_source(component.name, component.source),
            extra_sources=extra_sources,
        )

    base_keys = {name: plan.base.key(name) for name in plan.base.pullable_images}
    locked_digests = {name: lock.bases[key] for name, key in base_keys.items() if key in lock.bases}
    return replace(
        plan,
        lock=lock,
        base=replace(plan.base, digests=locked_digests | plan.base.explicit_digests),
        components={name: pin_component(component) for name, component in plan.components.items()},
    )


def lock_mismatches(plan: Plan, lock: Lock) -> Iterator[str]:
    """Yield a description of each difference that makes the lock file stale."""
    if not matches_platform(lock, plan):
        yield f"it is for {lock.distro} on {lock.platform}, not {plan.base.distro.name} on {plan.table.platform}"
        return
    sources = lockable_sources(plan)
    for name, source in sources.items():
        if not lock_entry(lock, name, source):
            yield f"{name} has changed" if name in lock.sources else f"{name} is new"
    yield from (f"{name} is no longer used" for name in sorted(lock.sources.keys() - sources.keys()))
    digests = {
        plan.base.key(name): plan.base.explicit_digests.get(name) for name in (plan.base.image, plan.base.runtime)
    }
    if any(key not in digests or digests[key] not in (None, digest) for key, digest in lock.bases.items()):
        yield "the base image has changed"
    if changed := sorted({*lock.os_packages.asks} ^ {*requested_os_packages(plan)}):
        yield f"the OS packages have changed ({', '.join(changed)})"
