"""The lines and tables at the end of a build."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice

from hpcbuild.cli.output import print_json, print_status
from hpcbuild.util.units import format_duration
from hpcbuild.workflows.builder.history import CacheStatus
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.results import BuildResult, detail, names, status
from hpcbuild.workflows.builder.tags import variant

HEADER = ("IMAGE", "VARIANT", "RESULT", "TIME", "DETAIL")
_FILES_SHOWN = 10


def announce(built: BuildResult) -> None:
    if steps := [f"{name} {format_duration(seconds)}" for name, seconds in built.critical_path.items()]:
        steps += [f"audit and checks {format_duration(built.proof.seconds)}"] if built.proof else []
        print_status("...", f"critical path: {' > '.join(steps)}")
    if names(built):
        print_status(f"{status(built):7}", f"{', '.join(names(built))} ({detail(built)})")


def row(built: BuildResult) -> list[str]:
    seconds = format_duration(sum(stage.seconds for stage in built.stages)) if built.stages else ""
    return [built.job.name, variant(built.job), status(built), seconds, ", ".join(names(built)) or detail(built)]


def print_forecasts(forecasts: Sequence[tuple[ImageBuild, Sequence[CacheStatus]]], *, as_json: bool) -> None:
    if as_json:
        images = [{"name": j.name, "sm": [*map(str, j.sm)], "stages": [*map(asdict, f)]} for j, f in forecasts]
        print_json(ok=True, dry_run=True, images=images)
        return
    for job, stages in forecasts:
        print(f"{job.name}:{variant(job)}")
        for stage in stages:
            text = stage.name if stage.cached else f"{stage.name}: {', '.join(stage.reasons)}"
            print_status("cached " if stage.cached else "rebuild", text, stderr=False)
            for path, change in islice(stage.files.items(), _FILES_SHOWN):
                print(f"        {change}: {path}")
            if len(stage.files) > _FILES_SHOWN:
                print(f"        and {len(stage.files) - _FILES_SHOWN:,} more files, which --json lists")
