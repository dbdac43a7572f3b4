"""The labels that describe where a build's inputs came from. They are in no rendered file and no plan hash."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

from hpcbuild.config.project import SHIPPED, Project
from hpcbuild.engines.protocol import Engine
from hpcbuild.model.manifest import PATHS_LABEL, REVISION_LABEL, SOURCE_LABEL
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.definition import DIGEST_LENGTH
from hpcbuild.sources import checkout
from hpcbuild.sources.kinds import path_sources
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.selection import LoadedImage

_GIT_LABELS = (SOURCE_LABEL, REVISION_LABEL)


def definition_files(project: Project, image: LoadedImage) -> list[Path]:
    """Return the user's files that define an image. The first decides which repository it belongs to.

    A shipped image belongs to the repository of the project's settings, and to none if there are no settings.
    """
    if not isinstance(plan := image.definition, Plan):
        return [Path(image.selection.image).absolute()]
    own = [file.absolute() for file in reversed(plan.files) if file.resolve().parent != SHIPPED / "images"]
    if not (files := [*own, *filter(None, [project.settings_file])]):
        return []
    stems = [*(file.with_suffix("") for file in own), *(project.root / "images" / file.stem for file in plan.files)]
    locks = [Path(f"{stem}{suffix}") for stem in stems for suffix in (".lock", ".arm64.lock")]
    recipes = [component.recipe_file for component in plan.components.values() if component.recipe_file]
    return [*files, *locks, *recipes, *plan.table.requirements]


def project_revision(build: ImageBuild) -> str:
    paths = [files.path for files in path_sources(build.rendering.stages_to_build).values()]
    return checkout.revision(build.project_directory, [*build.definition_files, *paths, *filter(None, [build.context])])


def recorded_labels(
    build: ImageBuild, trees: Mapping[str, Path], revision: str, warn: Callable[[str], None]
) -> dict[str, str]:
    """An empty value replaces the base image's label, which would describe this image wrongly."""
    directory, paths = build.project_directory, path_sources(build.rendering.stages_to_build)
    if not revision and checkout.is_untrusted(directory):
        warn(
            f"the image gets no source and revision labels, because another user owns the repository of {directory}. "
            "If you trust it, add it to git's safe.directory setting"
        )
    labels = {SOURCE_LABEL: checkout.source_url(directory), REVISION_LABEL: revision}
    own = build.plan.table.labels if build.plan else build.rendering.text
    labels = {name: value for name, value in labels.items() if name not in own}
    return labels | {PATHS_LABEL: paths_label({stage: trees[stage].name for stage in paths}) if build.plan else ""}


def paths_label(digests: Mapping[str, str]) -> str:
    """An empty label means that nothing was recorded, so an image without local files has `none`."""
    return ",".join(f"{stage}={digest[:DIGEST_LENGTH]}" for stage, digest in sorted(digests.items())) or "none"


def content_id(engine: Engine, image: str, platform: str) -> str | None:
    """Identify an image's layers and configuration without the labels from git, which no check can see."""
    if not (layered := engine.layered_image(image, platform)):
        return None
    labels = {name: value for name, value in (layered.config.get("Labels") or {}).items() if name not in _GIT_LABELS}
    facts = [layered.platform, layered.diff_ids, {**layered.config, "Labels": labels}]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
