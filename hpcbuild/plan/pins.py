"""Holds a plan to a lock, and says where the two disagree."""

from collections.abc import Iterator
from dataclasses import replace

from hpcbuild.lock.lockfile import Lock, LockedSource, lock_key
from hpcbuild.model.sources import Source
from hpcbuild.plan.model import Component, Plan
from hpcbuild.sources.kinds import handler_for


def empty_lock(plan: Plan) -> Lock:
    return Lock(distro=plan.base.distro.name, platform=plan.table.platform)


def lockable_sources(plan: Plan) -> dict[str, Source]:
    """Each source that is downloaded, by its name in a lock: `ucx`, or `mpi4py.wheels`."""
    found: dict[str, Source] = {}
    for component in plan.components.values():
        found |= {component.name: component.source} if component.source else {}
        found |= {f"{component.name}.{key}": source for key, source in component.extra_sources.items()}
    return {name: source for name, source in found.items() if lock_key(source)}


def requested_os_packages(plan: Plan) -> list[str]:
    own = [*plan.table.packages.build, *plan.table.packages.run]
    return sorted({*own, *(name for c in plan.components.values() for name in (*c.packages.build, *c.packages.run))})


def matches_platform(lock: Lock, plan: Plan) -> bool:
    return (lock.distro, lock.platform) == (plan.base.distro.name, plan.table.platform)


def lock_entry(lock: Lock, name: str, source: Source) -> LockedSource | None:
    """Return the lock file's entry, if it is still valid for this source."""
    entry, handler = lock.sources.get(name), handler_for(source)
    return entry if entry and entry.asks == handler.lock_key and handler.accepts(entry.resolution) else None


def apply_lock(plan: Plan, lock: Lock) -> Plan:
    """The plan with every pin that still holds."""
    if not matches_platform(lock, plan):
        return plan

    def pinned(name: str, source: Source) -> Source:
        entry = lock_entry(lock, name, source)
        return handler_for(source).with_pin(entry.resolution) if entry else source

    def with_pins(c: Component) -> Component:
        extras = {key: pinned(f"{c.name}.{key}", source) for key, source in c.extra_sources.items()}
        return replace(c, source=c.source and pinned(c.name, c.source), extra_sources=extras)

    locked = {name: lock.bases[plan.base.key(name)] for name in plan.base.pullable if plan.base.key(name) in lock.bases}
    return replace(
        plan,
        lock=lock,
        base=replace(plan.base, digests=locked | plan.base.named_digests),
        components={name: with_pins(component) for name, component in plan.components.items()},
    )


def disagreements(plan: Plan, lock: Lock) -> Iterator[str]:
    """Why the lock is stale."""
    if not matches_platform(lock, plan):
        yield f"it is for {lock.distro} on {lock.platform}, not {plan.base.distro.name} on {plan.table.platform}"
        return
    sources = lockable_sources(plan)
    for name, source in sources.items():
        if not lock_entry(lock, name, source):
            yield f"{name} has changed" if name in lock.sources else f"{name} is new"
    yield from (f"{name} is no longer used" for name in sorted(lock.sources.keys() - sources.keys()))
    wanted = {plan.base.key(name): plan.base.named_digests.get(name) for name in (plan.base.image, plan.base.runtime)}
    if any(key not in wanted or wanted[key] not in (None, digest) for key, digest in lock.bases.items()):
        yield "the base has changed"
    if changed := sorted({*lock.os_packages.asks} ^ {*requested_os_packages(plan)}):
        yield f"the OS packages have changed ({', '.join(changed)})"
