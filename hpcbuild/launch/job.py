"""The description of a job that the Slurm, Docker and SageMaker launchers share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.launch.targets import Target
from hpcbuild.util.errors import ConfigError

SHELLCHECK_DIRECTIVE = (
    "# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088,SC2089,SC2090 # quoted values are meant literally"
)
IB_DEVICES_VARIABLE = "DGXIBDEVICES"  # the run config's --device flags for Docker, which are not passed to the job
# The variable that names each host directory, and the path at which MLPerf images expect it.
_MLPERF_DIRECTORIES = {"DATADIR": "/data", "LOGDIR": "/results"}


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

    @property
    def is_file(self) -> bool:
        return self.image.startswith(("/", "./", "../")) or self.image.endswith((".sif", ".sqsh"))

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
