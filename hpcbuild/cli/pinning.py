"""lock, fetch and cache."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.jobs import engine_and_jobs
from hpcbuild.cli.output import print_json, print_status, print_table, print_warnings
from hpcbuild.cli.progress import BuildView
from hpcbuild.lock.lockfile import Lock, find_lock, format_lock_file, is_truncated, lock_paths, read_lock
from hpcbuild.model.stages import lock_name
from hpcbuild.plan.model import Plan
from hpcbuild.plan.planner import stale_reasons
from hpcbuild.sources import prune
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.credentials import Credentials
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import ConfigError, VerificationError
from hpcbuild.util.files import display_path, require_writable, write_text
from hpcbuild.util.units import format_size
from hpcbuild.workflows.builder import bundles, resolver
from hpcbuild.workflows.builder.drift import fetched_package_versions, package_drift
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.prune import prune_images


def lock(
    image: o.Image,
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and exit 1 if it is stale.")] = False,
    update: Annotated[
        list[str] | None,
        typer.Option("--update", metavar="NAME", help="Move this pin: a component's, `base` or `os-packages`."),
    ] = None,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.NetworkOption = None,
    engine_name: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Pin all that an image is built from in NAME.lock, which `build` then follows.

    Example: hpcbuild lock mpi-cuda --update cuda
    """
    if check and update:
        raise ConfigError("--check changes nothing, and --update would", "Give one of them.")
    project, cache = o.find_project(), Cache.locate()
    overrides, network = o.with_machines(overrides, on), o.network_of(project, network)
    loaded, plan = o.Selection(image, o.only_one(sm), overrides, base, platform).unlocked(project, needs_sm=False)
    path, is_own = find_lock(project, loaded)
    old = read_lock(path) if path else None
    target = lock_paths(project, loaded)[0]
    if check:
        _check(plan, old if is_own else None, path if path and is_own else target, as_json)
        return
    names = resolver.pins_to_update(plan, update or ())
    credentials = Credentials.parse(secrets or (), ssh or ())
    engine, _ = engine_and_jobs(engine_name, [lambda format: ImageBuild.from_plan(plan, format)])
    with cache.in_use(), BuildView() as view:
        inputs = BuildInputs(engine, cache, project.settings, view, network, credentials)
        new = resolver.resolve_lock(plan, old, names, inputs, truncated=bool(old and path and is_truncated(path, old)))
    changed = _changes(old, new)
    target.parent.mkdir(exist_ok=True)
    write_text(target, format_lock_file(new))
    print_warnings(f"not pinned: {line}" for line in new.unpinned)
    if as_json:
        print_json(ok=True, file=str(target), changed=changed, unpinned=new.unpinned)
    else:
        print_status("locked ", f"{display_path(target)}: {', '.join(changed) or 'no pin has moved'}", stderr=False)


def _check(plan: Plan, found: Lock | None, path: Path, as_json: bool) -> None:
    stale = stale_reasons(plan, found, path) if found else ["it does not exist"]
    unpinned = list(found.unpinned) if found else []
    if found and not any(line.startswith("the base") for line in unpinned):
        unpinned += [f"the base {key}" for key in map(plan.base.key, plan.base.pullable) if key not in found.bases]
    print_warnings(f"not pinned: {line}" for line in unpinned)
    if as_json:
        print_json(ok=not stale, file=str(path), stale=stale, unpinned=unpinned)
    if stale:
        raise VerificationError(
            "\n  ".join([f"{display_path(path)} is stale:", *stale]), "Run `hpcbuild lock` without --check."
        )
    if not as_json:
        print_status("passed ", f"{display_path(path)} is up to date", stderr=False)


def _changes(old: Lock | None, new: Lock) -> list[str]:
    before, after = (
        {resolver.BASE: each.bases, **each.sources, resolver.OS_PACKAGES: each.os_packages} if each else {}
        for each in (old, new)
    )
    return [name for name in {**before, **after} if (before.get(name) or None) != (after.get(name) or None)]


def fetch(
    image: o.Image,
    bundle: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE", help="Also pack it all, for a machine with no network.")
    ] = None,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    locked: o.Locked = False,
    secrets: o.Secrets = None,
    ssh: o.Ssh = None,
    network: o.NetworkOption = None,
    engine_name: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Get an image's sources, bases and OS packages, so that `build --offline` needs no network.

    Example: hpcbuild fetch mpi-cuda --bundle mpi-cuda.bundle
    """
    project, cache = o.find_project(), Cache.locate()
    overrides, network = o.with_machines(overrides, on), o.network_of(project, network)
    plan = o.Selection(image, o.only_one(sm), overrides, base, platform).plan(project, locked=locked, needs_sm=False)
    credentials = Credentials.parse(secrets or (), ssh or ())
    if bundle:
        require_writable(bundle)
    engine, [job] = engine_and_jobs(engine_name, [lambda format: ImageBuild.from_plan(plan, format, offline=True)])
    print_warnings(
        f"{name} downloads while it builds, so it cannot be built offline"
        for name in job.rendering.networked_components
    )
    with cache.in_use(), BuildView() as view:
        inputs = BuildInputs(engine, cache, project.settings, view, network, credentials)
        inputs.bases(job)
        trees = inputs.sources(job, job.rendering.stages)
        if drift := package_drift(plan.lock, fetched_package_versions(trees)):
            message = f"OS packages have drifted from the lock: {', '.join(drift)}"
            if locked:
                raise VerificationError(message, "To take the new ones: hpcbuild lock --update os-packages")
            view.warn(message)
        if bundle:
            view.info(f"writing {bundle}")
            with activity(f"writing {bundle}"):
                bundles.create_bundle(job, plan, trees, inputs, bundle)
    if as_json:
        sources = [*map(lock_name, trees)]
        print_json(ok=True, sources=sources, bases=[*job.bases], drift=drift, bundle=bundle and str(bundle))
    else:
        packed = f", packed in {bundle} ({format_size(bundle.stat().st_size)})" if bundle else ""
        print_status("fetched", f"all that {plan.name} is built from{packed}", stderr=False)


class Action(StrEnum):
    show = "show"
    prune = "prune"


def cache(
    action: Annotated[Action, typer.Argument(help="`prune` removes what has not been used lately.")] = Action.show,
    days: Annotated[float, typer.Option("--older-than", metavar="DAYS", min=0, help="0 removes it all.")] = 30,
    as_json: o.Json = False,
) -> None:
    """Show or prune the cache of sources and logs. `prune` also removes the images that failed builds left.

    Example: hpcbuild cache prune --older-than 7
    """
    found = Cache.locate()
    removed, images = 0, []
    if action == Action.prune:
        with found.in_use(alone=True):
            images = prune_images(found, days)
            removed = prune.prune(found, days)
    parts = prune.usage(found)
    if as_json:
        print_json(folder=str(found.root), parts=[*map(asdict, parts)], removed_bytes=removed, removed_images=images)
        return
    for name in images:
        print_status("removed", name)
    print(
        f"{found.root}: {format_size(sum(part.bytes for part in parts))}"
        + (f", {format_size(removed)} removed" * bool(removed))
    )
    if rows := [[part.holds, str(part.entries), format_size(part.bytes)] for part in parts if part.entries]:
        print_table(["HOLDS", "ENTRIES", "SIZE"], rows)
