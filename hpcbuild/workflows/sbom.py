"""Generates the bill of materials of an image file or a built image."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcbuild.config.project import Project
from hpcbuild.plan.pins import lockable_sources
from hpcbuild.sbom.document import Inventory, cyclonedx
from hpcbuild.sbom.pruning import PrunedFile
from hpcbuild.util.terminal import printable
from hpcbuild.workflows.built_image import embedded_lock, read_built_image
from hpcbuild.workflows.reporter import Reporter
from hpcbuild.workflows.selection import Selection

if TYPE_CHECKING:
    from hpcbuild.audit.contents import Contents


def generate_sbom(selection: Selection, engine: str | None, reporter: Reporter) -> str:
    if built := read_built_image(selection, engine):
        reporter.warn_all(map(printable, built.package_gaps()))
        return _built_image_sbom(built)
    plan = selection.plan(Project.find(Path.cwd()), reporter)
    contents = Inventory.from_plan(plan)
    pinned = {*contents.lock.sources, *contents.lock.bases} if contents.lock else set()
    if unpinned := sorted({*lockable_sources(plan), *plan.base.external_images.values()} - pinned):
        reporter.warn(f"these sources have no hashes until `hpcbuild lock` pins them: {', '.join(unpinned)}")
    return cyclonedx(contents)


def _built_image_sbom(contents: "Contents") -> str:
    from hpcbuild.audit.owners import python_owners  # slow to import, and an image file needs no audit

    artifact, packages = contents.artifact, python_owners(contents.artifact)
    inventory = Inventory(
        name=printable(contents.name),
        cuda=contents.cuda,
        sm=[*map(str, contents.sm)],
        manifest=artifact.manifest,
        lock=embedded_lock(artifact),
        os_release=contents.os_release,
        packages=contents.packages,
        gaps=[*map(printable, contents.package_gaps())],
        pruned_files=[
            PrunedFile(printable(artifact.display_path(path)), pruned.sm, pruned.original_sha256, packages.get(path))
            for path, code in artifact.gpu_code.items()
            if (pruned := code.pruned)
        ],
    )
    return cyclonedx(inventory)
