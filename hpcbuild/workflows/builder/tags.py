"""The names that images get."""

import re
import secrets
from pathlib import Path

from hpcbuild.model.references import TAGGED, repository_of
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError, PrerequisiteError, suggest
from hpcbuild.workflows.builder.image_build import ImageBuild

HASH = "{hash}"  # filled in last, once the sources are known
HASH_LENGTH = 12
UNVERIFIED_REPOSITORY, STAGE_REPOSITORY = "hpcbuild-unproven", "hpcbuild-stage"
FIELDS = ("registry", "name", "variant", "cuda", "sm", "arch", "stage", "commit", "hash")


def variant(job: ImageBuild) -> str:
    """Such as cuda12.9-sm70-80."""
    parts = [
        job.cuda and f"cuda{job.cuda}",
        job.sm and "sm" + "-".join(map(str, job.sm)),
        job.platform != "linux/amd64" and job.platform.removeprefix("linux/"),
        job.stage != "runtime" and job.stage,
    ]
    return "-".join(str(part) for part in parts if part) or "latest"


def default_template(registry: str | None) -> str:
    return "{registry}/{name}:{variant}" if registry else "{name}:{variant}"


def fill(template: str, job: ImageBuild, registry: str | None, root: Path) -> str:
    """Refuses now what the engine would refuse after the whole build."""
    values = {
        "name": job.name,
        "variant": variant(job),
        "cuda": job.cuda or "none",
        "sm": "-".join(map(str, job.sm)) or "none",
        "arch": job.platform.removeprefix("linux/"),
        "stage": job.stage,
        "hash": HASH,
    }

    def value(match: re.Match[str]) -> str:
        if match[1] == "registry" and not registry:
            raise ConfigError(f"the tag {template} needs a registry", "Set `registry` in hpcbuild.toml.")
        return _commit(root) if match[1] == "commit" else values.get(match[1]) or str(registry)

    tag = re.sub(r"\{(\w*)\}", value, checked_template(template))
    _require_reference(tag.replace(HASH, "0" * HASH_LENGTH), tag)
    return tag


def checked_template(template: str) -> str:
    for name in re.findall(r"\{(\w*)\}", template):
        if name not in FIELDS:
            raise ConfigError(f"the tag {template} has the unknown field {{{name}}}", suggest(name, FIELDS))
    _require_reference(re.sub(r"\{\w*\}", "a", template), template)
    return template


def _require_reference(tag: str, shown: str) -> None:
    if not re.fullmatch(TAGGED, tag, re.ASCII):
        raise ConfigError(f"'{shown}' is not an image reference", "Give it as NAME:TAG, with NAME in small letters.")


def _commit(root: Path) -> str:
    try:
        done = process.run_unchecked(["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"], cwd=root)
    except PrerequisiteError:
        raise PrerequisiteError("the tag's {commit} needs git", "Install git.") from None
    if done.returncode:
        raise ConfigError(
            f"the tag has {{commit}}, and {root} is in no git commit", "Commit it, or leave that field out."
        )
    return done.stdout.strip()


def default_file(job: ImageBuild) -> Path:
    """As `apptainer pull` would name it."""
    return Path(f"{job.name}_{variant(job)}.sif")


def unverified_tag(job: ImageBuild) -> str:
    return f"{UNVERIFIED_REPOSITORY}/{job.name}:{secrets.token_hex(6)}"


def stage_tag(job: ImageBuild, stage: str) -> str:
    return f"{STAGE_REPOSITORY}/{job.name}:{stage}"


def cache_references(job: ImageBuild, cache: str) -> list[str]:
    """A cache holds one build. So each variant has its own, and a new one takes the host's stages from the last."""
    shared = cache if repository_of(cache) != cache else f"{cache}:{job.name}"
    return [f"{shared}-{'' if shared != cache else job.name + '-'}{variant(job)}", shared]
