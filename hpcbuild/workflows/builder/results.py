"""What came of a build: in words, as JSON, and as an error."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hpcbuild.checks.runners import ContainerRunner
from hpcbuild.checks.suite import summarize
from hpcbuild.util.errors import HpcbuildError, VerificationError
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.progress import StageProgress, critical_path
from hpcbuild.workflows.builder.tags import variant
from hpcbuild.workflows.builder.verification import Verification


@dataclass(frozen=True)
class BuildResult:
    job: ImageBuild
    id: str | None = None
    stages: Sequence[StageProgress] = ()
    unproven: str | None = None  # the name of an image that has not earned its tags
    proof: Verification | None = None
    place: ContainerRunner | None = None  # where its checks ran
    tags: Sequence[str] = ()
    file: Path | None = None
    plan_hash: str | None = None
    digests: Mapping[str, str] = field(default_factory=dict)  # by tag, once it is in its registry
    reused: bool = False  # the registry had it, and nothing was built
    builder: str | None = None
    error: HpcbuildError | None = None

    @property
    def critical_path(self) -> dict[str, float]:
        return critical_path(self.stages, self.job.rendering.uses)


def label(built: BuildResult) -> str:
    return f"{built.job.name}:{variant(built.job)}"


def names(built: BuildResult) -> list[str]:
    tags = [f"{tag}@{built.digests[tag]}" if built.digests else tag for tag in built.tags]
    return [*tags, *([str(built.file)] if built.file else [])]


def status(built: BuildResult) -> str:
    if built.error or (built.unproven and built.proof):
        return "failed"
    if built.digests:
        return "reused" if built.reused else "pushed"
    return "tagged" if built.tags else "wrote" if built.file else "built"


def detail(built: BuildResult) -> str:
    if built.error:
        return built.error.message.partition("\n")[0].rstrip(":")
    if built.reused:
        return "the registry has this plan's image, proven when it was pushed; --rebuild builds it again"
    if not (found := built.proof):
        return "not audited or checked"
    drift = f"; {len(found.drift)} drifted from the lock" if found.drift else ""
    return f"audit: {found.audit.tally}; checks: {summarize(found.checks)}{drift}" + "; remembered" * found.remembered


def as_json(built: BuildResult) -> dict[str, Any]:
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
        "critical_path": [*built.critical_path],
        "audit": found and found.audit.as_json(),
        "checks": [*map(asdict, found.checks)] if found else [],
        "drift": found.drift if found else [],
        "remembered": bool(found and found.remembered),
        "proof_seconds": round(found.seconds, 2) if found else 0,
    }


def failure(results: Sequence[BuildResult], *, for_tags: bool, locked: bool) -> HpcbuildError | None:
    """The highest exit code wins."""
    failed = [built for built in results if status(built) == "failed"]
    errors = [built.error for built in failed if built.error]
    kind = type(max([VerificationError(""), *errors], key=lambda error: error.exit_code))
    shown = label if len(results) > 1 else lambda built: built.job.name
    lines = [f"{shown(b)} is not {'tagged' if for_tags else 'written'} ({detail(b)})" for b in failed]
    hints = [f"It stays as {built.unproven}, to look into." for built in failed if built.unproven]
    if locked and any(built.proof and built.proof.drift for built in failed):
        hints.append(
            "To take the new OS packages: lock --update os-packages. If the engine's cache has older ones: --no-cache."
        )
    return kind("\n".join(lines), "\n".join(hints)) if failed else None
