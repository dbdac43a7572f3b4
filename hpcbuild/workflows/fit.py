"""Collects the facts about an image that decide which machines can run it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from hpcbuild.config.project import Project
from hpcbuild.cuda.hardware import Hardware
from hpcbuild.cuda.sm import SmList
from hpcbuild.launch.fit import ImageFacts
from hpcbuild.lock.lockfile import find_lock, read_lock
from hpcbuild.plan.pins import apply_lock
from hpcbuild.workflows.built_image import read_built_image
from hpcbuild.workflows.reporter import Reporter
from hpcbuild.workflows.selection import Selection

if TYPE_CHECKING:
    from hpcbuild.audit.contents import Contents


def image_facts(project: Project, selection: Selection, engine: str | None, reporter: Reporter) -> ImageFacts:
    if contents := read_built_image(selection, engine):
        return _built_image_facts(contents, project.hardware)
    image = selection.image_file(project)
    plan = selection.unlocked_plan(project, image)
    if plan.with_os_packages and (path := find_lock(project, image)[0]):
        plan = apply_lock(plan, read_lock(path))  # the lock file may keep older libraries in the image
    reporter.warn_all(plan.warnings)
    fabrics = {*plan.fabrics, *_fabrics_of(plan.components.keys(), project.hardware)}
    return ImageFacts(
        platform=plan.table.platform,
        cpu=plan.cpu,
        cuda=plan.cuda,
        sm=plan.sm,
        has_ptx=plan.has_ptx,
        is_pruned=bool(plan.pruning),
        fabrics=fabrics,
        missing_features=plan.missing_features,
        base_cuda=plan.base.cuda,
    )


def _built_image_facts(contents: "Contents", hardware: Hardware) -> ImageFacts:
    artifact, manifest = contents.artifact, contents.artifact.manifest
    components = contents.fabric_components | {each.name for each in (manifest.components if manifest else ())}
    return ImageFacts(
        platform=contents.platform,
        cpu=contents.cpu,
        cuda=contents.cuda,
        sm=contents.sm if manifest and (manifest.cuda or manifest.is_pruned) and manifest.sm else SmList(),
        has_ptx=bool(manifest and manifest.has_ptx),
        is_pruned=bool(manifest and manifest.is_pruned),
        fabrics={*(manifest.fabrics if manifest else ()), *_fabrics_of(components, hardware)},
        missing_features=contents.missing_features,
        coverage=contents.coverage,
        marked_cpu=contents.marked_cpu,
        cpu_conflicts=contents.cpu_conflicts,
        is_foreign=not manifest,
        requirements=[
            each for each in artifact.requirements if not artifact.waiver("nvidia-require", f"${each.variable}")
        ],
    )


def _fabrics_of(components: Collection[str], hardware: Hardware) -> list[str]:
    return [fabric for fabric, required in hardware.fabrics.items() if all(name in components for name in required)]
