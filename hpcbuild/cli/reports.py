"""The lines and tables at the end of a build."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice

from hpcbuild.builder.build import Built
from hpcbuild.builder.history import Forecast
from hpcbuild.builder.job import Job
from hpcbuild.builder.outcomes import detail, names, status
from hpcbuild.builder.tags import variant
from hpcbuild.cli.output import duration, print_json, say

HEADER = ("IMAGE", "VARIANT", "RESULT", "TIME", "DETAIL")
_FILES_SHOWN = 10


def announce(built: Built) -> None:
    if steps := [f"{name} {duration(seconds)}" for name, seconds in built.critical_path.items()]:
        steps += [f"audit and checks {duration(built.proof.seconds)}"] if built.proof else []
        say("...", f"critical path: {' > '.join(steps)}")
    if names(built):
        say(f"{status(built):7}", f"{', '.join(names(built))} ({detail(built)})")


def row(built: Built) -> list[str]:
    seconds = duration(sum(stage.seconds for stage in built.stages)) if built.stages else ""
    return [built.job.name, variant(built.job), status(built), seconds, ", ".join(names(built)) or detail(built)]


def print_forecasts(forecasts: Sequence[tuple[Job, Sequence[Forecast]]], *, as_json: bool) -> None:
    if as_json:
        images = [{"name": j.name, "sm": [*map(str, j.sm)], "stages": [*map(asdict, f)]} for j, f in forecasts]
        print_json(ok=True, dry_run=True, images=images)
        return
    for job, stages in forecasts:
        print(f"{job.name}:{variant(job)}")
        for stage in stages:
            text = stage.name if stage.cached else f"{stage.name}: {', '.join(stage.reasons)}"
            say("cached " if stage.cached else "rebuild", text, stderr=False)
            for path, change in islice(stage.files.items(), _FILES_SHOWN):
                print(f"        {change}: {path}")
            if len(stage.files) > _FILES_SHOWN:
                print(f"        and {len(stage.files) - _FILES_SHOWN:,} more files, which --json lists")
