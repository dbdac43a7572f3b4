"""Downloads everything that an offline build needs, and optionally writes it to a bundle."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcbuild.config.project import Project
from hpcbuild.model.stages import lock_name
from hpcbuild.plan.model import Plan
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import VerificationError
from hpcbuild.util.files import require_writable
from hpcbuild.workflows.builder.bundles import create_bundle
from hpcbuild.workflows.builder.drift import UPDATE_HINT, drift_message, fetched_package_versions, package_drift
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.prepare import prepare
from hpcbuild.workflows.builder.python import with_python_pins
from hpcbuild.workflows.options import InputOptions
from hpcbuild.workflows.reporter import Reporter


@dataclass(frozen=True)
class FetchResult:
    sources: list[str]
    bases: list[str]
    drift: list[str]
    bundle: Path | None

    def as_json(self) -> dict[str, Any]:
        bundle = self.bundle and str(self.bundle)
        return {"ok": True, "sources": self.sources, "bases": self.bases, "drift": self.drift, "bundle": bundle}


def run_fetch(
    project: Project, plan: Plan, options: InputOptions, reporter: Reporter, *, bundle: Path | None, locked: bool
) -> FetchResult:
    if bundle:
        require_writable(bundle)
    inputs, [build] = prepare(
        project, options, reporter, lambda format, _: [ImageBuild.from_plan(plan, format, offline=True)]
    )
    reporter.warn_all(
        f"{name} cannot be built offline, because its build steps use the network"
        for name in build.rendering.networked_components
    )
    with inputs.cache.in_use(), reporter.progress() as progress:
        inputs = replace(inputs, reporter=progress)
        inputs.fetch_bases(build)
        build = with_python_pins(build, inputs)
        trees = inputs.fetch_sources(build, build.rendering.stages)
        if drift := package_drift(plan.lock, fetched_package_versions(trees)):
            if locked:
                raise VerificationError(drift_message(drift), UPDATE_HINT)
            progress.warn(drift_message(drift))
        if bundle:
            progress.info(f"writing {bundle}")
            with activity(f"writing {bundle}"):
                create_bundle(build, build.plan or plan, trees, inputs, bundle)
    return FetchResult([*map(lock_name, trees)], [*build.bases], drift, bundle)
