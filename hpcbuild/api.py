"""hpcbuild from Python. docs/python.md is the manual. Nothing here prints or exits; progress goes to `logging`."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from hpcbuild.audit import inputs
from hpcbuild.audit import report as auditing
from hpcbuild.checks.suite import CheckResult
from hpcbuild.config import extends
from hpcbuild.config.project import Project
from hpcbuild.cuda.drivers import parse_driver
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.engines import detect
from hpcbuild.plan import model, planner
from hpcbuild.render import rendering
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import (
    BuildError,
    ConfigError,
    ErrorCollector,
    HpcbuildError,
    PrerequisiteError,
    VerificationError,
    suggest,
)
from hpcbuild.workflows.builder import results
from hpcbuild.workflows.builder.export import OutputOptions
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs
from hpcbuild.workflows.builder.pipeline import Builder
from hpcbuild.workflows.builder.progress import StageProgress

# The names of the first release.
BadInput = ConfigError
MachineLacks = PrerequisiteError
ProofFailed = VerificationError
StepFailed = BuildError

__all__ = [
    "BadInput",
    "BuildError",
    "ConfigError",
    "HpcbuildError",
    "Image",
    "MachineLacks",
    "Plan",
    "PrerequisiteError",
    "ProofFailed",
    "StepFailed",
    "VerificationError",
    "audit",
    "build",
    "load",
    "plan",
    "render",
]

_Format = Literal["docker", "singularity"]
_Stage = Literal["runtime", "devel"]
_Engine = Literal["docker", "podman", "apptainer"]
_Network = Literal["default", "host", "none"]
_Path = str | os.PathLike[str]
_log = logging.getLogger("hpcbuild")


@dataclass(frozen=True)
class Image:
    """An image file, with all that it extends. Only `load` makes one."""

    name: str
    _project: Project
    _image: extends.Image


@dataclass(frozen=True)
class Plan:
    """An image that has been checked and can be built. Only `plan` makes one."""

    name: str
    cuda: str | None
    sm: tuple[str, ...]
    components: dict[str, str]  # their versions, in build order
    warnings: tuple[str, ...]
    _project: Project
    _plan: model.Plan
    _locked: bool


def load(image: _Path, *, overrides: Sequence[str] = (), project: _Path = ".") -> Image:
    """Read an image, by its name or path. Each override is as for --set. `project` is any folder of the project."""
    found = Project.find(Path(project).resolve())
    loaded = extends.load_image(found, os.fspath(image), _listed(overrides))
    ErrorCollector(loaded.errors).raise_any()
    return Image(loaded.name, found, loaded)


def plan(image: Image, sm: str | None = None, *, locked: bool = False) -> Plan:
    """Settle versions and sources, follow the lock, and check the SM list, which is spelled as for --sm."""
    project = image._project
    sms = None if sm is None else parse_sm_list(sm, lambda: project.hardware)
    made = planner.apply_lock_file(
        project, image._image, planner.create_plan(project, image._image, sms), locked=locked
    )
    versions = {name: component.version for name, component in made.components.items()}
    return Plan(made.name, made.cuda, (*map(str, made.sm),), versions, (*made.warnings,), project, made, locked)


def render(plan: Plan, *, format: _Format = "docker", stage: _Stage = "runtime") -> str:
    """The Dockerfile, or the Singularity definition."""
    _require_known((format, _Format), (stage, _Stage))
    return rendering.render(plan._plan, format, stage).text


def build(
    plan: Plan,
    *,
    tags: Sequence[str] = (),
    file: _Path | None = None,
    push: bool = False,
    stage: _Stage = "runtime",
    engine: _Engine | None = None,
    network: _Network | None = None,
    jobs: int | None = None,
    require_gpu: bool = False,
) -> dict[str, Any]:
    """Build, audit, check, and only then tag. Gives one of the "images" of `build --json`, or raises ProofFailed."""
    _require_known((stage, _Stage), (engine, _Engine), (network, _Network))
    if jobs is not None and jobs < 1:
        raise ConfigError(f"jobs is {jobs}", "Give 1 or more.")
    cache, wishes = Cache.locate(), OutputOptions(plan._project, _listed(tags), Path(file) if file else None, push)
    found = detect.find_build_engine(engine, cache.root)
    job = ImageBuild.from_plan(plan._plan, found.format, stage)
    delivery = wishes.for_job(job, found, cache)
    with cache.in_use():
        settings = plan._project.settings
        builder = Builder(job, BuildInputs(found, cache, settings, _Logging(), network or settings.network), jobs=jobs)
        built = builder.build(delivery, needs_gpu=require_gpu, locked=plan._locked)
    if error := results.failure([built], for_tags=bool(delivery.tags), locked=plan._locked):
        raise error
    return _plain(results.as_json(built))


def audit(
    target: _Path,
    sm: str | None = None,
    *,
    driver: str | None = None,
    strict: bool = False,
    platform: str = "linux/amd64",
    engine: _Engine | None = None,
) -> dict[str, Any]:
    """The report of `audit --json`, on a built image or a file. Findings raise nothing: look at "ok"."""
    _require_known((engine, _Engine))
    gpus = None if sm is None else parse_sm_list(sm, lambda: Project.find(Path.cwd()).hardware)
    branch, root = None if driver is None else parse_driver(driver), Cache.locate().root
    subject = inputs.read_target(
        os.fspath(target), platform, lambda name: detect.find_engine_with_image(name, engine, root)
    )
    return _plain(auditing.audit(subject, gpus, branch, strict=strict).as_json())


def _require_known(*choices: tuple[str | None, object]) -> None:
    for value, kind in choices:
        if value not in (None, *get_args(kind)):
            raise ConfigError(f"unknown value '{value}'", suggest(str(value), get_args(kind)))


def _listed(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _plain(result: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(result)))


class _Logging:
    def info(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        _log.warning(message)

    def received(self, source: str, size: int, total: int | None) -> None:
        _log.debug("%s: %d bytes", source, size)

    def stages(self, stages: Sequence[StageProgress]) -> None:
        _log.debug(", ".join(f"{stage.name} {stage.state}" for stage in stages))

    def audit(self, report: auditing.Report) -> None:
        for finding in report.findings:
            level = logging.ERROR if finding.level == "error" else logging.WARNING
            _log.log(level, "[%s] %s: %s", finding.rule, finding.path, finding.message)

    def check(self, result: CheckResult) -> None:
        level = logging.ERROR if result.status == "failed" else logging.INFO
        _log.log(level, "%s %s %s", result.status, result.name, result.detail)
