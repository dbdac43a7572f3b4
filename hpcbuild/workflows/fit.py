"""Collects the facts about an image that decide which machines can run it."""

from hpcbuild.config.project import Project
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.launch.fit import ImageFacts
from hpcbuild.workflows.reporter import Reporter
from hpcbuild.workflows.selection import Selection


def image_facts(project: Project, selection: Selection, engine: str | None, reporter: Reporter) -> ImageFacts:
    if selection.is_built_image():
        from hpcbuild.checks.suite import read_manifest  # slow to import, and an image file needs no engine
        from hpcbuild.workflows.built_image import container_of

        manifest = read_manifest(container_of(selection.image, engine))
        return ImageFacts(manifest.cuda, SmList(map(Sm.of, manifest.sm)), manifest.has_ptx, manifest.fabrics)
    plan = selection.unlocked_plan(project, selection.image_file(project))
    reporter.warn_all(plan.warnings)
    return ImageFacts(plan.cuda, plan.sm, plan.has_ptx, plan.fabrics)
