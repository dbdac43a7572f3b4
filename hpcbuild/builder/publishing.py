"""The plan hash, pushing, and promoting. An image is in a registry under its plan hash only once it is proven."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpcbuild.activity import activity
from hpcbuild.builder.job import Job
from hpcbuild.builder.supply import Supply
from hpcbuild.engines.client import Client
from hpcbuild.engines.registry import Registry
from hpcbuild.errors import BadInput, ProofFailed
from hpcbuild.files import read_text
from hpcbuild.plan import pins
from hpcbuild.render.steps import Stage
from hpcbuild.render.text import render
from hpcbuild.sources import local
from hpcbuild.sources.pins import resolution
from hpcbuild.sources.trees import digest_of, sha256_of
from hpcbuild.spec.sources import Local, OsPackages
from hpcbuild.spec.values import repository_of


def undecided(job: Job) -> list[Stage]:
    """The sources that must be fetched before the plan hash is known."""
    with_sources = [(stage, stage.source) for stage in job.rendering.needed if stage.source]
    return [stage for stage, source in with_sources if not (pins.is_decided(source) or isinstance(source, OsPackages))]


def plan_hash(job: Job, supply: Supply, trees: Mapping[str, Path]) -> str:
    """Of all that decides an image. A locked image needs no download for it."""
    plan = job.plan
    digests = dict(plan.base.digests) if plan else {}
    if job.bases.keys() - digests.keys():
        supply.bases(job)
    for name in job.bases.keys() - digests.keys():
        digests[name] = supply.engine.digest(job.exactly(name)) or supply.base_id(job.exactly(name))
    facts: list[object] = [job.platform, [digests[name] for name in job.bases]]
    if plan:
        held = pins.follow(plan, resolution(plan, trees))
        copied = [stage.name for stage in job.rendering.needed if isinstance(stage.source, Local)]
        facts += [
            render(replace(held, base=replace(plan.base, digests={}, copies={})), "docker", job.stage).text,
            [trees[name].name for name in copied],
            [sha256_of(c.recipe_file) for c in plan.components.values() if c.recipe_file],
            plan.lock and plan.lock.os_packages.versions,
        ]
    elif job.context:
        found = local.contents(Local(job.context, whole=True), supply.cache, lambda message: None)
        facts += [job.rendering.text, digest_of({p: found[p] for p in found if ".git" not in p.split("/")})]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _hash_tag(tags: Sequence[str], hashed: str) -> str:
    return f"{repository_of(tags[0])}:plan-{hashed}"


def reuse(registry: Registry, tags: Sequence[str], hashed: str) -> str | None:
    """If the registry has this plan's image, give it the tags, and return its digest."""
    digest = registry.digest(_hash_tag(tags, hashed))
    for tag in tags:
        if digest and registry.digest(tag) != digest:
            registry.copy(repository_of(tags[0]), digest, tag)
    return digest


def push(engine: Client, image: str, tags: Sequence[str], hashed: str, note: Callable[[str], None]) -> dict[str, str]:
    digests = {}
    for tag in tags:
        note(f"pushing {tag}")
        with activity(f"pushing {tag}"):
            digests[tag] = engine.push(tag)
    engine.tag(image, _hash_tag(tags, hashed))
    try:
        engine.push(_hash_tag(tags, hashed))
    finally:
        engine.untag(_hash_tag(tags, hashed))
    return digests


def require_gpu_proof(report_file: Path, digest: str) -> None:
    """The report must be a pass on a GPU, of this very digest."""
    remedy = "Run `hpcbuild test REF@DIGEST --require-gpu --json` on a GPU, and pass its output."
    try:
        report = json.loads(read_text(report_file))
        tested, statuses = [*report["digests"]], [(check["name"], check["status"]) for check in report["checks"]]
        on_a_gpu = report["require_gpu"] is True and bool(report["gpus"])
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{report_file} is not a report of `hpcbuild test --json`", remedy) from None
    if digest not in tested:
        raise ProofFailed(f"{report_file} is of {', '.join(tested) or 'an image with no digest'}, not {digest}", remedy)
    if not on_a_gpu:
        raise ProofFailed(f"{report_file} is not of a run with --require-gpu", remedy)
    require_passes(statuses)


def require_passes(statuses: Sequence[tuple[str, str]]) -> None:
    if unproven := [f"{name} ({status})" for name, status in statuses if status != "passed"]:
        raise ProofFailed(f"these checks did not pass: {', '.join(unproven)}", "The tag has not moved.")
