"""Packs what a job is built from into a bundle, and fits a plan to one."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hpcbuild.builder.job import Job
from hpcbuild.builder.locking import versions_in
from hpcbuild.builder.supply import Supply
from hpcbuild.errors import BadInput
from hpcbuild.plan import pins
from hpcbuild.plan.model import Plan
from hpcbuild.render.packages import REPOSITORIES, packages_of
from hpcbuild.render.steps import lock_name
from hpcbuild.render.text import render
from hpcbuild.sources.bundle import Bundle, Index, PackedBase, PackedSource, write_bundle
from hpcbuild.sources.pins import resolution
from hpcbuild.sources.trees import sha256_of
from hpcbuild.spec.lock import LockedPackages, asked_by
from hpcbuild.temporary import temporary_directory


def pack(job: Job, plan: Plan, trees: Mapping[str, Path], supply: Supply, path: Path) -> None:
    sources = {
        lock_name(stage.name): PackedSource(asks, trees[stage.name].name, stage.install_at)
        for stage in job.rendering.stages
        if stage.source and (asks := asked_by(stage.source))
    }
    packages = LockedPackages(asks=pins.os_asks(plan), versions=versions_in(trees))
    lock = resolution(plan, trees).model_copy(update={"os_packages": packages})
    with temporary_directory(supply.cache.folder("incoming")) as folder:
        bases = {plan.base.key(name): _save(job.exactly(name), supply, folder) for name in job.bases}
        write_bundle(path, Index(plan.name, sources, bases), lock, supply.cache, folder)


def _save(reference: str, supply: Supply, folder: Path) -> PackedBase:
    draft = folder / "draft"
    with supply.engine.save(reference) as saved:
        if isinstance(saved, Path):
            shutil.copyfile(saved, draft)
        else:
            with draft.open("wb") as file:
                shutil.copyfileobj(saved, file)
    sha256 = sha256_of(draft)
    return PackedBase(draft.rename(folder / f"{sha256}{'.sif' if isinstance(saved, Path) else '.tar'}").name, sha256)


def fit(plan: Plan, bundle: Bundle) -> Plan:
    """The plan with the bundle's pins, and its copies of the bases."""
    if lacks := list(_lacks(plan, bundle)):
        raise BadInput(
            "\n  ".join([f"{bundle.path} was packed for {bundle.index.image}, and does not fit:", *lacks]),
            "Give the --base and --set that it was fetched with, or fetch a new bundle.",
        )
    held = pins.follow(plan, bundle.lock)
    names = (plan.base.image, plan.base.runtime)
    copies = {name: f"hpcbuild-bundled:{bundle.index.bases[plan.base.key(name)].sha256[:32]}" for name in names}
    return replace(held, lock=plan.lock or bundle.lock, base=replace(held.base, copies=copies))


def _lacks(plan: Plan, bundle: Bundle) -> Iterator[str]:
    lock, index = bundle.lock, bundle.index
    if not pins.applies(lock, plan):
        yield f"it is for {lock.distro} on {lock.platform}"
        return
    for name in dict.fromkeys([plan.base.image, plan.base.runtime]):
        if plan.base.key(name) not in index.bases:
            yield f"it has the base {' and '.join(index.bases)}, not {plan.base.key(name)}"
        elif plan.base.digests.get(name) not in (None, lock.bases.get(plan.base.key(name))):
            yield f"its {plan.base.key(name)} is not the locked one"
    prefixes = {lock_name(stage.name): stage.install_at for stage in render(plan).stages if stage.source}
    for name, source in pins.lockable(plan).items():
        entry = pins.pin_of(lock, name, source)
        if not entry or name not in index.sources or index.sources[name].install_at != prefixes[name]:
            yield f"it lacks {name}: {source}"
        elif getattr(source, "pins", ()) and pins.pinned(source, entry) != source:
            yield f"its {name} is not the locked one"
    for final, stage in REPOSITORIES.items():
        packed = index.sources[stage].asks.partition(": ")[2].split(", ") if stage in index.sources else []
        if missing := sorted({*packages_of(plan, final)} - {*packed}):
            yield f"it lacks the OS packages {', '.join(missing)} for the {final} stage"
