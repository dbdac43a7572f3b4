"""Holds a plan to a lock, and says where the two disagree."""

from collections.abc import Iterator
from dataclasses import replace

from hpcbuild.lock.lockfile import Lock, LockedSource, lock_key
from hpcbuild.model.sources import AptSource, Conda, Git, Pin, Pypi, Source, Url, Wheels
from hpcbuild.plan.model import Component, Plan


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
    """The lock's entry, if it is still for this source."""
    entry = lock.sources.get(name)
    if not entry or entry.asks != lock_key(source):
        return None
    if isinstance(source, Git):
        return entry if entry.commit and source.commit in (None, entry.commit) else None
    hashes = [file.sha256 for file in entry.files]
    declared = source.sha256 if isinstance(source, Url | Pypi | AptSource) else None
    return entry if (hashes or not can_be_pinned(source)) and declared in (None, *hashes) else None


def can_be_pinned(source: Source) -> bool:
    return not (isinstance(source, Wheels) and any("@" in requirement for requirement in source.requirements))


def is_pinned(source: Source) -> bool:
    """Whether the plan alone says what its bytes are."""
    match source:
        case Url() | Pypi():
            return bool(source.sha256)
        case Git():
            return bool(source.commit)
        case Wheels() | Conda() | AptSource():
            return bool(source.pins)
    return False


def with_pin(source: Source, entry: LockedSource | None) -> Source:
    if entry and isinstance(source, Git):
        return replace(source, commit=entry.commit, by_commit=True)
    if entry and isinstance(source, Url | Pypi):
        return replace(source, sha256=entry.files[0].sha256)
    if entry and isinstance(source, Wheels | Conda | AptSource):
        return replace(source, pins=tuple(sorted(Pin(**file.model_dump()) for file in entry.files)))
    return source


def apply_lock(plan: Plan, lock: Lock) -> Plan:
    """The plan with every pin that still holds."""
    if not matches_platform(lock, plan):
        return plan

    def held(name: str, source: Source) -> Source:
        return with_pin(source, lock_entry(lock, name, source))

    def with_pins(c: Component) -> Component:
        extras = {key: held(f"{c.name}.{key}", source) for key, source in c.extra_sources.items()}
        return replace(c, source=c.source and held(c.name, c.source), extra_sources=extras)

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
