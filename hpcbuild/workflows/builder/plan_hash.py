"""The plan hash, pushing, and promoting. An image is in a registry under its plan hash only once it is proven."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hpcbuild.model.sources import Local
from hpcbuild.model.stages import Stage
from hpcbuild.plan import pins
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.render.rendering import render
from hpcbuild.sources import local
from hpcbuild.sources.kinds import handler_for
from hpcbuild.sources.trees import digest_of, sha256_of
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs


def unpinned_stages(job: ImageBuild) -> list[Stage]:
    """The sources that must be fetched before the plan hash is known."""
    handlers = [(stage, handler_for(stage.source)) for stage in job.rendering.needed if stage.source]
    return [stage for stage, handler in handlers if not (handler.is_pinned or handler.is_os_repository)]


def plan_hash(job: ImageBuild, inputs: BuildInputs, trees: Mapping[str, Path]) -> str:
    """Of all that decides an image. A locked image needs no download for it."""
    plan = job.plan
    digests = dict(plan.base.digests) if plan else {}
    if job.bases.keys() - digests.keys():
        inputs.bases(job)
    for name in job.bases.keys() - digests.keys():
        digests[name] = inputs.engine.digest(job.pinned_reference(name)) or inputs.base_id(job.pinned_reference(name))
    facts: list[object] = [job.platform, [digests[name] for name in job.bases]]
    if plan:
        held = pins.apply_lock(plan, resolved_lock(plan, trees))
        copied = [stage.name for stage in job.rendering.needed if handler_for(stage.source).local_files]
        facts += [
            render(replace(held, base=replace(plan.base, digests={}, copies={})), "docker", job.stage).text,
            [trees[name].name for name in copied],
            [sha256_of(c.recipe_file) for c in plan.components.values() if c.recipe_file],
            plan.lock and plan.lock.os_packages.versions,
        ]
    elif job.context:
        found = local.contents(Local(job.context, whole=True), inputs.cache, lambda message: None)
        facts += [job.rendering.text, digest_of({p: found[p] for p in found if ".git" not in p.split("/")})]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
