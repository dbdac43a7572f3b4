"""What came of a build: as lines, as a table for a matrix, as JSON, and as an exit."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hpcbuild.builder.build import Built
from hpcbuild.builder.history import Forecast
from hpcbuild.builder.job import Job
from hpcbuild.builder.tags import variant
from hpcbuild.cli.auditing import report_json
from hpcbuild.cli.output import duration, print_json, say
from hpcbuild.cli.views import tally
from hpcbuild.errors import HpcbuildError, ProofFailed

HEADER = ("IMAGE", "VARIANT", "RESULT", "TIME", "DETAIL")


def label(built: Built) -> str:
    return f"{built.job.name}:{variant(built.job)}"


def names(built: Built) -> list[str]:
    tags = [f"{tag}@{built.digests[tag]}" if built.digests else tag for tag in built.tags]
    return [*tags, *([str(built.file)] if built.file else [])]


def status(built: Built) -> str:
    if built.error or (built.unproven and built.proof):
        return "failed"
    if built.digests:
        return "reused" if built.reused else "pushed"
    return "tagged" if built.tags else "wrote" if built.file else "built"


def proof(built: Built) -> str:
    if built.reused:
        return "the registry has this plan's image, proven when it was pushed; --rebuild builds it again"
    if not (found := built.proof):
        return "not audited or checked"
    drift = f"; {len(found.drift)} drifted from the lock" if found.drift else ""
    return f"audit: {found.audit.tally}; checks: {tally(found.checks)}{drift}" + "; remembered" * found.remembered


def announce(built: Built) -> None:
    if steps := [f"{stage.name} {duration(stage.seconds)}" for stage in built.critical_path]:
        steps += [f"audit and checks {duration(built.proof.seconds)}"] if built.proof else []
        say("...", f"critical path: {' > '.join(steps)}")
    if names(built):
        say(f"{status(built):7}", f"{', '.join(names(built))} ({proof(built)})")


def row(built: Built) -> list[str]:
    detail = built.error.message.partition("\n")[0].rstrip(":") if built.error else proof(built)
    seconds = duration(sum(stage.seconds for stage in built.stages)) if built.stages else ""
    return [built.job.name, variant(built.job), status(built), seconds, ", ".join(names(built)) or detail]


def as_json(built: Built) -> dict[str, Any]:
    found = built.proof
    return {
        "name": built.job.name,
        "sm": [*map(str, built.job.sm)],
        "status": status(built),
        "error": built.error and str(built.error),
        "tags": built.tags,
        "id": built.id,
        "digest": next(iter(built.digests.values()), None),
        "plan_hash": built.plan_hash,
        "file": built.file and str(built.file),
        "unproven": built.unproven,
        "builder": built.builder,
        "stages": [
            {"name": stage.name, "cached": stage.state == "cached", "seconds": round(stage.seconds, 2)}
            for stage in built.stages
        ],
        "critical_path": [stage.name for stage in built.critical_path],
        "audit": found and report_json(found.audit),
        "checks": [*map(asdict, found.checks)] if found else [],
        "drift": found.drift if found else [],
        "remembered": bool(found and found.remembered),
        "proof_seconds": round(found.seconds, 2) if found else 0,
    }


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


def failure(results: Sequence[Built], outcome: str, *, locked: bool) -> HpcbuildError | None:
    """The highest exit code wins."""
    failed = [built for built in results if status(built) == "failed"]
    errors = [built.error for built in failed if built.error]
    kind = type(max([ProofFailed(""), *errors], key=lambda error: error.exit_code))
    shown = label if len(results) > 1 else lambda built: built.job.name
    lines = [f"{shown(b)} {outcome} ({row(b)[-1]})" for b in failed]
    hints = [f"It stays as {built.unproven}, to look into." for built in failed if built.unproven]
    if locked and any(built.proof and built.proof.drift for built in failed):
        hints.append(
            "To take the new OS packages: lock --update os-packages. If the engine's cache has older ones: --no-cache."
        )
    return kind("\n".join(lines), "\n".join(hints)) if failed else None
