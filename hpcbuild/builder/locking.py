"""Resolves all that an image is built from into a lock, and finds OS packages that have drifted from one."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from hpcbuild.builder.job import Job
from hpcbuild.builder.supply import Supply
from hpcbuild.engines.registry import Registry
from hpcbuild.errors import BadInput, MachineLacks, StepFailed, suggest
from hpcbuild.plan import pins
from hpcbuild.plan.conda import conda_groups
from hpcbuild.plan.model import Plan
from hpcbuild.render.packages import LIST_PACKAGES, REPOSITORIES
from hpcbuild.render.steps import SOURCE_DIR, lock_name, owner_of
from hpcbuild.smoke.places import Place
from hpcbuild.sources.pins import os_versions, resolution
from hpcbuild.spec.lock import Lock, LockedPackages
from hpcbuild.spec.manifest import BUILD_PACKAGES
from hpcbuild.spec.sources import OsPackages, Wheels
from hpcbuild.spec.values import repository_of

BASE, OS_PACKAGES = "base", "os-packages"


def to_update(plan: Plan, names: Collection[str]) -> set[str]:
    """A component's name stands for all of its sources. conda packages that are solved together move together."""
    known = [BASE, OS_PACKAGES, *pins.lockable(plan)]
    for name in names:
        if name not in (choices := {*known, *map(owner_of, known)}):
            raise BadInput(f"the lock has no pin '{name}' to update", suggest(name, choices))
    moved = {name for name in known if name in names or owner_of(name) in names}
    return moved.union(*(group for group in conda_groups(plan.components) if moved & group.keys()))


def make_lock(
    plan: Plan, old: Lock | None, update: Collection[str], supply: Supply, *, truncated: bool = False
) -> Lock:
    """Every pin that still holds stays as it is, but for those in `update`."""
    old = old if old and pins.applies(old, plan) else pins.empty_lock(plan)
    bases, unpinned = _lock_bases(plan, {} if BASE in update else old.bases, supply, newest=BASE in update)
    kept = {name: entry for name, entry in old.sources.items() if name not in update}
    plan = pins.follow(plan, old.model_copy(update={"bases": bases, "sources": kept}))
    job = Job.of_plan(plan, supply.engine.format, offline=True)
    stages = {lock_name(stage.name): stage for stage in job.rendering.stages if stage.source}

    open_ones = sorted(pins.lockable(plan).keys() - resolution(plan, {}).sources.keys())
    trees = supply.sources(job, [stages[name] for name in open_ones], fresh=True)

    packages = old.os_packages
    is_incomplete = truncated or not packages.versions or packages.asks != pins.os_asks(plan)
    if OS_PACKAGES in update or is_incomplete or bases != old.bases:
        supply.bases(job)
        repositories = [stage for stage in stages.values() if isinstance(stage.source, OsPackages)]
        found = versions_in(supply.sources(job, repositories, fresh=True))
        staying = {} if OS_PACKAGES in update or bases != old.bases else packages.versions
        packages = LockedPackages(asks=pins.os_asks(plan), versions={n: staying.get(n, found[n]) for n in found})
    lock = resolution(plan, trees)
    return lock.model_copy(update={"os_packages": packages, "unpinned": [*unpinned, *_loose_ends(job, plan, lock)]})


def _lock_bases(
    plan: Plan, old: Mapping[str, str], supply: Supply, *, newest: bool
) -> tuple[dict[str, str], list[str]]:
    digests = {}
    unpinned = ["the base: it is made from the package mirror"] if plan.base.bootstrapped else []
    for name in plan.base.pullable:
        known = plan.base.named_digests.get(name) or old.get(plan.base.key(name))
        if not known and supply.engine.is_local_only(name):
            unpinned.append(f"the base {plan.base.key(name)}: it was built or loaded locally, and not pulled or pushed")
            continue
        try:
            digest = known or _look_up(name, supply, newest)
        except (StepFailed, MachineLacks) as failure:
            if not supply.engine.image_id(name):
                raise
            supply.observer.warn(failure.message)
            digest = None
        if digest:
            digests[plan.base.key(name)] = digest
        else:
            unpinned.append(f"the base {plan.base.key(name)}: no registry gave a digest for it")
    return digests, unpinned


def _look_up(name: str, supply: Supply, newest: bool) -> str | None:
    """The copy that builds here have used, as long as its registry still has it."""
    registry = Registry.connect(supply.engine.name)
    own = None if newest else supply.engine.digest(name)
    return (own and registry.digest(f"{repository_of(name)}@{own}")) or registry.digest(name)


def _loose_ends(job: Job, plan: Plan, lock: Lock) -> Iterator[str]:
    yield from (f"{name}: its build steps have a network" for name in job.rendering.online)
    for name, source in pins.lockable(plan).items():
        if not pins.can_be_pinned(source):
            yield f"{name}: a requirement names a URL"
        elif isinstance(source, Wheels):
            sources = [file.name for file in lock.sources[name].files if not file.file.endswith(".whl")]
            yield from (f"{name}: the tools that build {package}, which has no wheel" for package in sources)


def versions_in(trees: Mapping[str, Path]) -> dict[str, str]:
    """Those of the OS packages' repositories among these trees, and of their bases."""
    folders = [trees[stage] / SOURCE_DIR[1:] for stage in REPOSITORIES.values() if stage in trees]
    return os_versions("".join((folder / "versions").read_text() for folder in folders))


def drift(lock: Lock | None, found: Mapping[str, str]) -> list[str]:
    locked = lock.os_packages.versions if lock else {}
    return [
        f"{name} {locked[name]} -> {found[name]}"
        for name in sorted(found)
        if locked.get(name, found[name]) != found[name]
    ]


def drift_in(lock: Lock | None, image: Place) -> list[str]:
    """Among those that the image has, and those that it was built with."""
    if not (lock and lock.os_packages.versions):
        return []
    done = image.run(f"cat {BUILD_PACKAGES}/packages 2>/dev/null; echo = && {LIST_PACKAGES}", 120)
    if done.returncode:
        raise StepFailed(f"cannot list the OS packages of the image: {done.stderr.strip()}")
    return sorted({line for listing in done.stdout.split("=\n") for line in drift(lock, os_versions(listing))})
