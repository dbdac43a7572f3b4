"""Generates a CI pipeline for a project's images."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path

from hpcbuild.ci.steps import Pipeline, Variant
from hpcbuild.config.project import Project
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.tags import variant
from hpcbuild.workflows.reporter import Reporter
from hpcbuild.workflows.selection import Selection


def generate_pipeline(
    project: Project,
    service: str,
    selections: Sequence[Selection],
    reporter: Reporter,
    *,
    network: str | None,
    requirement: str | None,
) -> str:
    """`requirement` is what pip installs hpcbuild from."""
    if requirement and re.search(r"https?://[^/]*@", requirement):
        raise ConfigError(
            "--install contains credentials, which must not be written to a pipeline file",
            "Set the CI variable HPCBUILD_INSTALL instead.",
        )
    flags = [f"--network={network}"] if network else []
    variants = {entry.id: entry for entry in (_variant(project, each, flags, reporter) for each in selections)}
    pipeline = Pipeline([*variants.values()], project.settings.registry, requirement or _installed_requirement())
    return str(import_module(f"hpcbuild.ci.{service}").write(pipeline))


def _variant(project: Project, selection: Selection, flags: Sequence[str], reporter: Reporter) -> Variant:
    if selection.is_hpccm_recipe:
        recipe = selection.recipe()
        rendered = recipe.render("docker", to_build=True)
        rendered.report(reporter.warn)  # an earlier job may create a file that the recipe copies
        build = ImageBuild.from_recipe(recipe, rendered)
        if Path.cwd() != project.root:
            directory = rendered.context.directory if rendered.context.sources else rendered.directory
            flags = [*flags, f"--run-in={os.path.relpath(directory, project.root)}"]
    else:
        build = ImageBuild.from_plan(selection.plan(project, reporter), "docker")
    # The runner starts in the project's root, and has no GPU on which to resolve `native`.
    image = os.path.relpath(selection.image, project.root) if Path(selection.image).is_file() else selection.image
    arguments = replace(selection, image=image, sm=selection.sm and str(build.sm)).arguments()
    return Variant(build.name, variant(build), [*arguments, *flags])


def _installed_requirement() -> str | None:
    """Return the running commit of hpcbuild, if pip installed it from a git URL that a runner can reach."""
    origin = json.loads(metadata.distribution("hpcbuild").read_text("direct_url.json") or "{}")
    is_remote = "vcs_info" in origin and not origin["url"].startswith("file:")
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}" if is_remote else None
