"""Computes the plan hash. An image is tagged with its plan hash in a registry only after it has been verified."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hpcbuild.model.epoch import DEFAULT_EPOCH
from hpcbuild.model.sources import Local
from hpcbuild.model.stages import Stage
from hpcbuild.plan import pins
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.render.rendering import render
from hpcbuild.sources import local
from hpcbuild.sources.kinds import handler_for, path_sources
from hpcbuild.sources.trees import digest_of, sha256_of
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs


def unpinned_stages(build: ImageBuild) -> list[Stage]:
    """Return the stages whose sources must be fetched before the plan hash can be computed."""
    handlers = [(stage, handler_for(stage.source)) for stage in build.rendering.required_stages if stage.source]
    return [stage for stage, handler in handlers if not (handler.is_pinned or handler.is_os_repository)]


def plan_hash(build: ImageBuild, inputs: BuildInputs, trees: Mapping[str, Path]) -> str:
    """Hash everything that determines the image. For a locked image, this does not download anything."""
    plan = build.plan
    digests = dict(plan.base.digests) if plan else {}
    if build.bases.keys() - digests.keys():
        inputs.fetch_bases(build)
    for name in build.bases.keys() - digests.keys():
        reference = build.pinned_reference(name)
        digests[name] = inputs.engine.digest(reference) or inputs.base_id(reference)
    facts: list[object] = [build.platform, [digests[name] for name in build.bases]]
    if plan:
        pinned = pins.apply_lock(plan, resolved_lock(plan, trees))
        standalone = render(replace(pinned, base=replace(plan.base, digests={}, copies={})), "docker", build.stage)
        facts += [
            standalone.text,
            standalone.context_files,
            [trees[name].name for name in path_sources(build.rendering.required_stages)],
            [sha256_of(component.recipe_file) for component in plan.components.values() if component.recipe_file],
            plan.lock and plan.lock.os_packages.versions,
        ]
        facts += [build.epoch] if build.epoch != DEFAULT_EPOCH else []
    elif build.context:
        contents = local.read_contents(Local(build.context, whole=True), inputs.cache, lambda message: None)
        without_git = {path: content for path, content in contents.items() if ".git" not in path.split("/")}
        facts += [build.rendering.text, digest_of(without_git)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
