"""Translates the values of the shared options into the arguments of workflows."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hpcbuild.cli.output import print_status
from hpcbuild.config.project import Project
from hpcbuild.hpccm_compat.options import HpccmOptions
from hpcbuild.util.errors import ConfigError
from hpcbuild.workflows.selection import Selection, default_images

if TYPE_CHECKING:
    from hpcbuild.launch.targets import Target

Repeated = Sequence[str] | None  # the value of an option that may be repeated


def find_project() -> Project:
    return Project.find(Path.cwd())


def select(
    image: str,
    sm: Repeated,
    on: Repeated = None,
    overrides: Repeated = None,
    base: str | None = None,
    platform: str | None = None,
    userargs: Repeated = None,
    hpccm: HpccmOptions | None = None,
) -> Selection:
    if sm and len(sm) > 1:
        combined = shlex.quote(",".join(sm))
        raise ConfigError("this command accepts only one --sm", f"Combine the lists: --sm {combined}")
    machines = sorted({target.machine.name for target in find_targets(find_project(), on)}) if on else []
    overrides = [*(overrides or ()), *([f"on={json.dumps(machines)}"] if machines else [])]
    return Selection(image, sm[0] if sm else None, overrides, base, platform, userargs or (), hpccm or HpccmOptions())


def select_matrix(
    images: Repeated,
    sm: Repeated,
    on: Repeated,
    overrides: Repeated,
    base: str | None,
    platform: str | None,
    userargs: Repeated = None,
    hpccm: HpccmOptions | None = None,
) -> list[Selection]:
    """Select each image with each SM list."""
    common = select("", None, on, overrides, base, platform, userargs, hpccm)
    sm_lists: Sequence[str | None] = sm or [None]
    return [
        replace(common, image=image, sm=sm_list)
        for image in images or default_images(find_project())
        for sm_list in sm_lists
    ]


def find_targets(
    project: Project, names: Sequence[str], machine: str | None = None, env: Mapping[str, str] | None = None
) -> list["Target"]:
    """A run config sees this process's environment, with `env` on top."""
    from hpcbuild.launch import targets  # slow to import, and only --on needs it

    found = targets.find_targets(names, project.hardware, machine, {**os.environ, **(env or {})})
    for warning in (warning for target in found if target.config for warning in target.config.warnings):
        print_status("warning:", warning)
    return found
