"""Renders an image as a Dockerfile, a Singularity definition or a bake file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.config.project import Project
from hpcbuild.render import bake
from hpcbuild.render.rendering import Rendering, render
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.reporter import Reporter
from hpcbuild.workflows.selection import Selection


@dataclass(frozen=True)
class RenderResult:
    rendering: Rendering
    bake_file: str | None = None
    recipe_directory: Path | None = None  # the build context of a plain HPCCM recipe

    @property
    def text(self) -> str:
        return self.bake_file or self.rendering.text

    def write_context(self, directory: Path, reporter: Reporter) -> None:
        from hpcbuild.workflows.context import write_context  # slow to import

        files = {bake.FILE_NAME: self.bake_file} if self.bake_file else {}
        write_context(self.rendering, directory, self.recipe_directory, files, reporter.warn)


def render_image(selection: Selection, format: str, stage: str, reporter: Reporter) -> RenderResult:
    if not selection.is_hpccm_recipe:
        return RenderResult(render(selection.plan(Project.find(Path.cwd()), reporter), format, stage))
    rendered = selection.recipe(stage).render(format)
    reporter.warn_all(rendered.warnings)
    return RenderResult(rendered.rendering, recipe_directory=Path(selection.image).resolve().parent)


def render_bake_file(selections: Sequence[Selection], stage: str, reporter: Reporter) -> RenderResult:
    """The selections differ only in their SM lists, so one build context serves them all."""
    from hpcbuild.workflows.builder.image_build import ImageBuild  # slow to import
    from hpcbuild.workflows.builder.tags import HASH, resolve_tags

    project, renderings = Project.find(Path.cwd()), {}
    for plan in (selection.plan(project, reporter) for selection in selections):
        [tag] = resolve_tags(project, ImageBuild.from_plan(plan, "docker", stage))
        if HASH in tag:
            raise ConfigError(
                f"the tag contains {HASH}, which only `hpcbuild build` can compute",
                f"Remove {HASH} from the `tag` setting.",
            )
        renderings[tag] = render(plan, "docker", stage)
    return RenderResult(renderings[tag], bake.bake_file(renderings, plan.table.platform))
