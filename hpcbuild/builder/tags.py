"""The names that images get."""

import re
import secrets
from pathlib import Path

from hpcbuild.builder.job import Job
from hpcbuild.errors import BadInput
from hpcbuild.spec.values import TAGGED


def default_tag(job: Job, registry: str | None) -> str:
    """Such as mpi-cuda:cuda12.9-sm70-80."""
    parts = [
        job.cuda and f"cuda{job.cuda}",
        job.sm and "sm" + "-".join(map(str, job.sm)),
        job.platform != "linux/amd64" and job.platform.removeprefix("linux/"),
        job.stage != "runtime" and job.stage,
    ]
    tag = "-".join(str(part) for part in parts if part) or "latest"
    return checked_tag(f"{registry}/{job.name}:{tag}" if registry else f"{job.name}:{tag}")


def default_file(job: Job) -> Path:
    """As `apptainer pull` would name it."""
    return Path(f"{default_tag(job, None).replace(':', '_')}.sif")


def unproven_tag(job: Job) -> str:
    return f"hpcbuild-unproven/{job.name}:{secrets.token_hex(6)}"


def stage_tag(job: Job, stage: str) -> str:
    return f"hpcbuild-stage/{job.name}:{stage}"


def checked_tag(tag: str) -> str:
    """Refuse now what the engine would refuse after the whole build."""
    if not re.fullmatch(TAGGED, tag, re.ASCII):
        raise BadInput(f"'{tag}' is not an image reference", "Give --tag as NAME:TAG, with NAME in small letters.")
    return tag
