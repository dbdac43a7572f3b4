"""The options that several commands share, and the plan that they add up to."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpcbuild.cli.output import print_warnings
from hpcbuild.util.errors import ConfigError, HpcbuildError, suggest
from hpcbuild.util.files import display_path

if TYPE_CHECKING:
    from hpcbuild.config import extends
    from hpcbuild.config.project import Project
    from hpcbuild.cuda.sm import SmList
    from hpcbuild.engines.protocol import Engine
    from hpcbuild.hpccm_compat.recipe import HpccmRecipe
    from hpcbuild.launch.targets import Target
    from hpcbuild.plan.model import Plan

_DEFAULT_IMAGE = "mpi-cuda"


class FinalStage(StrEnum):
    runtime = "runtime"
    devel = "devel"


class EngineName(StrEnum):
    docker = "docker"
    podman = "podman"
    apptainer = "apptainer"


class Network(StrEnum):
    default = "default"
    host = "host"
    none = "none"


def image_names(incomplete: str) -> list[str]:
    return _completing(incomplete, lambda project: project.images())


def machine_names(incomplete: str) -> list[str]:
    return _completing(incomplete, lambda project: [machine.name for machine in project.hardware.machines.values()])


def _completing(incomplete: str, names: Callable[["Project"], Iterable[str]]) -> list[str]:
    """The last word of a list, after any count of nodes."""
    head = re.findall(r"^(?:.*,)?(?:[0-9]+x)?", incomplete)[0]
    try:
        return [head + name for name in names(find_project()) if (head + name).startswith(incomplete)]
    except HpcbuildError:
        return []


Image = Annotated[
    str,
    typer.Argument(
        metavar="IMAGE",
        help="A name from `hpcbuild list`, an image file, or a plain HPCCM recipe.",
        autocompletion=image_names,
    ),
]
ImageOrReference = Annotated[
    str,
    typer.Argument(
        metavar="IMAGE|REF", help="A name, an image file, or a built NAME:TAG or SIF file.", autocompletion=image_names
    ),
]
Images = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[IMAGE]...", help="The project's default images, else mpi-cuda.", autocompletion=image_names
    ),
]
Sm = Annotated[
    list[str] | None,
    typer.Option(
        "--sm",
        metavar="LIST",
        help="SMs, GPUs or machines: 70,80 or V100,A100 or dgx2 or native.",
        autocompletion=machine_names,
    ),
]
On = Annotated[
    list[str] | None,
    typer.Option(
        "--on",
        metavar="MACHINES",
        help="Take their SMs, and add what their fabric needs.",
        autocompletion=machine_names,
    ),
]
Targets = Annotated[
    list[str],
    typer.Option(
        "--on", metavar="TARGETS", help="dgx2, 2xml.p4d.24xlarge, or a run config.", autocompletion=machine_names
    ),
]
MachineOption = Annotated[
    str | None, typer.Option("--machine", help="What a run config's nodes are.", autocompletion=machine_names)
]
Env = Annotated[
    list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="For the run config to read, and for the job.")
]
Driver = Annotated[str | None, typer.Option("--driver", metavar="VERSION", help="The host's driver, such as 535.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the image file. May be repeated."),
]
Base = Annotated[
    str | None,
    typer.Option("--base", metavar="IMAGE", help="Another base image; `bootstrap` makes one from the mirror."),
]
Platform = Annotated[str | None, typer.Option("--platform", help="linux/amd64 (the default) or linux/arm64.")]
Stage = Annotated[FinalStage, typer.Option("--stage", help="devel keeps compilers and headers.")]
NetworkOption = Annotated[
    Network | None, typer.Option("--network", help="For steps that install packages. Overrides the setting.")
]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="Compilers at once, over all stages.")]
RequireGpu = Annotated[bool, typer.Option("--require-gpu", help="Exit 3 where GPU checks would be skipped.")]
EngineOption = Annotated[EngineName | None, typer.Option("--engine", help="By default, the first that works.")]
Userarg = Annotated[
    list[str] | None,
    typer.Option("--userarg", metavar="KEY=VALUE", help="For a plain HPCCM recipe's USERARG. May be repeated."),
]
Locked = Annotated[bool, typer.Option("--locked", help="A stale lock, or drifted OS packages, is an error.")]
Secrets = Annotated[
    list[str] | None,
    typer.Option("--secret", metavar="id=NAME,src=FILE", help="For private sources; or id=NAME,env=VARIABLE."),
]
Ssh = Annotated[
    list[str] | None, typer.Option("--ssh", metavar="default[=KEY]", help="The agent or a key, for git sources.")
]
Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML.")]
Summary = Annotated[Path | None, typer.Option("--summary", metavar="FILE", help="Add a Markdown table to this file.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def find_project() -> "Project":
    from hpcbuild.config.project import Project

    return Project.find(Path.cwd())


def network_of(project: "Project", flag: Network | None) -> Network | None:
    return flag or (Network(project.settings.network) if project.settings.network else None)


def engine_with(reference: str, name: EngineName | None) -> "Engine":
    from hpcbuild.engines import detect
    from hpcbuild.sources.cache import Cache

    return detect.find_engine_with_image(reference, name, Cache.locate().root)


def sm_list(text: str) -> "SmList":
    from hpcbuild.cuda.parse import parse_sm_list

    return parse_sm_list(text, lambda: find_project().hardware)


def targets(
    project: "Project", texts: Sequence[str], machine: str | None = None, environment: Mapping[str, str] = os.environ
) -> list["Target"]:
    from hpcbuild.launch.targets import find_targets

    found = find_targets(texts, project.hardware, machine, environment)
    print_warnings(warning for target in found if target.config for warning in target.config.warnings)
    return found


def with_machines(overrides: Sequence[str] | None, on: Sequence[str] | None) -> list[str]:
    """--on sets the image file's `on`."""
    names = sorted({target.machine.name for target in targets(find_project(), on)}) if on else []
    return [*(overrides or ()), *([f"on={json.dumps(names)}"] if names else [])]


def only_one(sm: Sequence[str] | None) -> str | None:
    if sm and len(sm) > 1:
        raise ConfigError("this command takes one --sm", f"Join them: --sm {shlex.quote(','.join(sm))}")
    return sm[0] if sm else None


@dataclass(frozen=True)
class Selection:
    """One image, as the command line picks and changes it."""

    image: str
    sm: str | None
    overrides: Sequence[str] | None
    base: str | None
    platform: str | None
    userargs: Sequence[str] | None = None

    @property
    def is_hpccm_recipe(self) -> bool:
        return self.image.lower().endswith(".py")

    def names_a_built_image(self) -> bool:
        is_built = self.image.endswith(".sif") or (":" in self.image and not Path(self.image).exists())
        if is_built and (self.sm or self.overrides or self.base or self.platform):
            raise ConfigError(f"'{self.image}' names a built image, which flags cannot change", "Leave them out.")
        return is_built

    def recipe(self, stage: str = "runtime") -> "HpccmRecipe":
        from hpcbuild.cuda.sm import SmList
        from hpcbuild.hpccm_compat.recipe import HpccmRecipe
        from hpcbuild.model.platforms import PLATFORMS

        if self.overrides or self.base or stage != "runtime":
            raise ConfigError(
                "--set, --on, --base and --stage are for image files", "A plain recipe takes --userarg KEY=VALUE."
            )
        if (platform := self.platform or "linux/amd64") not in PLATFORMS:
            raise ConfigError(f"unknown platform '{platform}'", suggest(platform, PLATFORMS))
        if wrong := [text for text in self.userargs or () if "=" not in text[1:]]:
            raise ConfigError(f"--userarg {wrong[0]}: not KEY=VALUE", "Such as --userarg cuda=12.9")
        userargs = {key: value for key, _, value in (text.partition("=") for text in self.userargs or ())}
        return HpccmRecipe(Path(self.image), userargs, SmList() if self.sm is None else sm_list(self.sm), platform)

    def plan(self, project: "Project", *, locked: bool = False, needs_sm: bool = True) -> "Plan":
        from hpcbuild.plan.planner import apply_lock_file

        plan = apply_lock_file(project, *self.unlocked(project, needs_sm=needs_sm), locked=locked)
        print_warnings(plan.warnings)
        return plan

    def unlocked(self, project: "Project", *, needs_sm: bool = True) -> tuple["extends.Image", "Plan"]:
        from hpcbuild.config.extends import load_image
        from hpcbuild.plan.planner import create_plan

        if self.is_hpccm_recipe:
            raise ConfigError(
                f"{self.image} is a plain recipe, which has no components or sources",
                "Use a plain render, build or test on it.",
            )
        if self.userargs:
            raise ConfigError("--userarg is for plain HPCCM recipes", "An image file takes --set KEY=VALUE.")
        named = {"base.image": self.base, "platform": self.platform}
        overrides = [f"{key}={json.dumps(value)}" for key, value in named.items() if value is not None]
        image = load_image(project, self.image, [*(self.overrides or ()), *overrides])
        return image, create_plan(project, image, None if self.sm is None else sm_list(self.sm), needs_sm=needs_sm)

    def arguments(self) -> list[str]:
        """What to type to pick the same again."""
        flags = [("--sm", self.sm), ("--base", self.base), ("--platform", self.platform)]
        flags += [("--set", override) for override in self.overrides or ()]
        return [self.image, *(word for flag, value in flags if value for word in (flag, value))]


def selections(
    project: "Project",
    images: Sequence[str] | None,
    sm_lists: Sequence[str | None] | None,
    overrides: Sequence[str] | None,
    base: str | None,
    platform: str | None,
    userargs: Sequence[str] | None = None,
) -> list[Selection]:
    """Each image with each SM list."""
    named = project.settings.default
    defaults = [display_path(project.root / name) if name.endswith((".toml", ".py")) else name for name in named]
    return [
        Selection(image, sm, overrides, base, platform, userargs)
        for image in images or defaults or [_DEFAULT_IMAGE]
        for sm in sm_lists or [None]
    ]
