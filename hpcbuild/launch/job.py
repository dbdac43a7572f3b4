"""The description of a job that the Slurm, Docker and SageMaker launchers share."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.launch.search_paths import ExtendedPath
from hpcbuild.launch.targets import Target
from hpcbuild.model.image_config import ImageConfig
from hpcbuild.model.manifest import PMI_LABEL
from hpcbuild.util.errors import ConfigError

SHELLCHECK_DIRECTIVE = (
    "# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088,SC2089,SC2090 # quoted values are meant literally"
)
IB_DEVICES_VARIABLE = "DGXIBDEVICES"  # the run config's --device flags for Docker, which are not passed to the job
# The variable that names each host directory, and the path at which MLPerf images expect it.
_MLPERF_DIRECTORIES = {"DATADIR": "/data", "LOGDIR": "/results"}
_PATH_PREFIXES = ("/", "./", "../")


@dataclass(frozen=True)
class Option:
    """An option that the user passes through to another program."""

    name: str
    arguments: Sequence[str]


@dataclass(frozen=True)
class Launch:
    """One run of an image on a target."""

    image: str
    target: Target
    command: Sequence[str]
    name: str
    nodes: int
    ranks: int  # per node
    minutes: int | None
    env: Mapping[str, str]
    mounts: Sequence[str] = ()  # HOST_PATH:CONTAINER_PATH, optionally followed by :ro or :rw
    uses_gpus: bool = True
    torchrun: bool = False  # one torchrun on each node starts the ranks
    extended_paths: Sequence[ExtendedPath] = ()  # these are not in `env`
    runtime_options: Sequence[Option] = ()
    image_config: ImageConfig | None = None  # None if the image cannot be read on this machine

    @property
    def is_file(self) -> bool:
        has_suffix = self.image.endswith((".sif", ".sqsh")) and "://" not in self.image
        return has_suffix or self.image.startswith(_PATH_PREFIXES)

    @property
    def image_path(self) -> str:
        """The path of an image file, in a form that no runtime takes for a registry reference or an option."""
        return self.image if self.image.startswith(_PATH_PREFIXES) else f"./{self.image}"

    @property
    def is_apptainer_image(self) -> bool:
        is_sandbox = self.is_file and os.access(f"{self.image}/.singularity.d", os.F_OK)
        return is_sandbox or self.image.endswith(".sif") or self.image.startswith("oras://")

    @property
    def image_pmi(self) -> str | None:
        """The process management interface of the image's MPI library, if its label names one."""
        label = self.image_config.labels.get(PMI_LABEL) if self.image_config else None
        return label if label in ("pmix", "pmi2") else None

    @property
    def image_workdir(self) -> str | None:
        """The image's working directory, if it is known and is not the default."""
        return self.image_config.workdir if self.image_config and self.image_config.workdir != "/" else None

    @property
    def mlperf_directories(self) -> dict[str, str]:
        """MLPerf's container paths, keyed by the variable for the host path. Explicit mounts take precedence."""
        mounted = {mount.split(":")[1] for mount in self.mounts}
        return {name: path for name, path in _MLPERF_DIRECTORIES.items() if path not in mounted}


def parse_pairs(flag: str, arguments: Sequence[str], name_pattern: str = r"[A-Za-z_][A-Za-z0-9_]*") -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable flag."""
    pairs = [text.partition("=") for text in arguments]
    for name, equals, value in pairs:
        if not equals or not re.fullmatch(name_pattern, name):
            raise ConfigError(
                f"invalid {flag} argument '{name}{equals}{value}'",
                f"Use the form NAME=VALUE, for example {flag} max_steps=80.",
            )
    return {name: value for name, _, value in pairs}


def parse_option(flag: str, text: str) -> Option:
    """Parse one option for another program: `--name`, `--name=value`, `--name value`, `-n value` or `-nvalue`."""
    match = re.fullmatch(r"(--\w[\w-]*)(?:=.*| +(.+))?|(-\w)(?: +(.+)|.*)", text.strip())
    if not match:
        raise ConfigError(
            f"invalid {flag} argument {text!r}", f"Pass one option on one line, in the form {flag}=--NAME=VALUE."
        )
    name, separate_value = match[1] or match[3], match[2] or match[4]
    return Option(name, [name, separate_value] if separate_value else [match[0]])


def parse_mount(text: str) -> str:
    """Parse a --mount argument, and make its host path absolute.

    A path cannot contain a comma or a colon, because container runtimes use both as separators and cannot escape them.
    """
    match = re.fullmatch(r"([^:,]+)(?::(/[^:,]*))?(:r[ow])?", text)
    if not match:
        raise ConfigError(
            f"invalid --mount argument '{text}'",
            "Use the form HOST_PATH:/CONTAINER_PATH[:ro]. A path cannot contain a colon or a comma.",
        )
    host = Path(match[1]).absolute()
    return f"{host}:{match[2] or host}{match[3] or ''}"
