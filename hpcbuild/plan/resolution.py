"""Creates the contents of a lock file from what a plan's sources resolved to."""

from collections.abc import Mapping
from pathlib import Path

from hpcbuild.lock.lockfile import Lock, LockedSource
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import lock_name
from hpcbuild.plan.model import Plan
from hpcbuild.plan.pins import empty_lock, lock_entry, lockable_sources
from hpcbuild.sources.handler import Resolution
from hpcbuild.sources.kinds import handler_for


def resolved_lock(plan: Plan, trees: Mapping[str, Path]) -> Lock:
    """Return a lock that records each source as it was fetched into `trees` or, if it was not, as it is pinned."""
    fetched = {lock_name(stage): tree for stage, tree in trees.items()}
    entries = {
        name: _resolved_entry(plan, name, source, fetched.get(name)) for name, source in lockable_sources(plan).items()
    }
    return empty_lock(plan).model_copy(
        update={
            "bases": {plan.base.key(name): digest for name, digest in plan.base.digests.items()},
            "sources": {name: entry for name, entry in entries.items() if entry},
        }
    )


def _resolved_entry(plan: Plan, name: str, source: Source, tree: Path | None) -> LockedSource | None:
    handler = handler_for(source)
    if tree or name in plan.python_packages:
        return _entry(source, handler.read_resolution(tree / "source") if tree else handler.declared_resolution())
    if plan.lock and (entry := lock_entry(plan.lock, name, source)):
        return entry
    return _entry(source, handler.declared_resolution())


def _entry(source: Source, resolution: Resolution | None) -> LockedSource | None:
    return LockedSource.from_resolution(source, resolution) if resolution else None
