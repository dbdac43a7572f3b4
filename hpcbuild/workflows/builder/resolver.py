"""Resolves all that an image is built from into a lock, and finds OS packages that have drifted from one."""

from collections.abc import Collection, Iterator, Mapping

from hpcbuild.engines.registry import Registry
from hpcbuild.lock.lockfile import UNPINNED_BASE, Lock, LockedPackages
from hpcbuild.model.references import repository_of
from hpcbuild.model.stages import component_of, lock_name
from hpcbuild.plan import pins
from hpcbuild.plan.conda import conda_groups
from hpcbuild.plan.model import Plan
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import BuildError, ConfigError, PrerequisiteError, suggest
from hpcbuild.workflows.builder.drift import fetched_package_versions
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs

BASE, OS_PACKAGES = "base", "os-packages"


def pins_to_update(plan: Plan, names: Collection[str]) -> set[str]:
    """A component's name stands for all of its sources. conda packages that are solved together move together."""
    known = [BASE, OS_PACKAGES, *pins.lockable_sources(plan)]
    for name in names:
        if name not in (choices := {*known, *map(component_of, known)}):
            raise ConfigError(f"the lock has no pin '{name}' to update", suggest(name, choices))
    moved = {name for name in known if name in names or component_of(name) in names}
    return moved.union(*(group for group in conda_groups(plan.components) if moved & group.keys()))


def resolve_lock(
    plan: Plan, old: Lock | None, update: Collection[str], inputs: BuildInputs, *, truncated: bool = False
) -> Lock:
    """Every pin that still holds stays as it is, but for those in `update`."""
    old = old if old and pins.matches_platform(old, plan) else pins.empty_lock(plan)
    bases, unpinned = _lock_bases(plan, {} if BASE in update else old.bases, inputs, newest=BASE in update)
    kept = {name: entry for name, entry in old.sources.items() if name not in update}
    plan = pins.apply_lock(plan, old.model_copy(update={"bases": bases, "sources": kept}))
    job = ImageBuild.from_plan(plan, inputs.engine.format, offline=True)
    stages = {lock_name(stage.name): stage for stage in job.rendering.stages if stage.source}

    open_ones = sorted(pins.lockable_sources(plan).keys() - resolved_lock(plan, {}).sources.keys())
    trees = inputs.sources(job, [stages[name] for name in open_ones], fresh=True)

    packages = old.os_packages
    is_incomplete = truncated or not packages.versions or packages.asks != pins.requested_os_packages(plan)
    if OS_PACKAGES in update or is_incomplete or bases != old.bases:
        inputs.bases(job)
        repositories = [stage for stage in stages.values() if handler_for(stage.source).is_os_repository]
        found = fetched_package_versions(inputs.sources(job, repositories, fresh=True))
        staying = {} if OS_PACKAGES in update or bases != old.bases else packages.versions
        packages = LockedPackages(
            asks=pins.requested_os_packages(plan), versions={n: staying.get(n, found[n]) for n in found}
        )
    lock = resolved_lock(plan, trees)
    return lock.model_copy(update={"os_packages": packages, "unpinned": [*unpinned, *_loose_ends(job, plan, lock)]})


def _lock_bases(
    plan: Plan, old: Mapping[str, str], inputs: BuildInputs, *, newest: bool
) -> tuple[dict[str, str], list[str]]:
    digests = {}
    unpinned = [f"{UNPINNED_BASE}: it is made from the package mirror"] if plan.base.bootstrapped else []
    for name in plan.base.pullable:
        key = plan.base.key(name)
        known = plan.base.named_digests.get(name) or old.get(key)
        if not known and inputs.engine.is_local_only(name):
            unpinned.append(f"{UNPINNED_BASE} {key}: it was built or loaded locally, and not pulled or pushed")
            continue
        try:
            digest = known or _look_up(name, inputs, newest)
        except (BuildError, PrerequisiteError) as failure:
            if not inputs.engine.image_id(name):
                raise
            inputs.reporter.warn(failure.message)
            digest = None
        if digest:
            digests[key] = digest
        else:
            unpinned.append(f"{UNPINNED_BASE} {key}: no registry gave a digest for it")
    return digests, unpinned


def _look_up(name: str, inputs: BuildInputs, newest: bool) -> str | None:
    """The copy that builds here have used, as long as its registry still has it."""
    registry = Registry.connect(inputs.engine.name)
    own = None if newest else inputs.engine.digest(name)
    return (own and registry.digest(f"{repository_of(name)}@{own}")) or registry.digest(name)


def _loose_ends(job: ImageBuild, plan: Plan, lock: Lock) -> Iterator[str]:
    yield from (f"{name}: its build steps have a network" for name in job.rendering.networked_components)
    for name, source in pins.lockable_sources(plan).items():
        reasons = handler_for(source).unpinned_reasons(lock.sources[name].resolution)
        yield from (f"{name}: {reason}" for reason in reasons)
