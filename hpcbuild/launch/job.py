"""One run of an image on a target, in the terms that all launchers share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.launch.targets import Target
from hpcbuild.util.errors import ConfigError

SHELLCHECK_DIRECTIVE = "# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088,SC2089,SC2090 # what is quoted is text"
DEVICES = "DGXIBDEVICES"  # flags for Docker, of no use to the job
# MLPerf's names for the folders that its images expect.
_MLPERF_DIRECTORIES = {"DATADIR": "/data", "LOGDIR": "/results"}


@dataclass(frozen=True)
class Launch:
    image: str
    target: Target
    command: Sequence[str]
    name: str
    nodes: int
    ranks: int  # on each node
    minutes: int | None
    env: Mapping[str, str]
    mounts: Sequence[str] = ()  # HOST:INSIDE, perhaps with :ro
    uses_gpus: bool = True

    @property
    def is_file(self) -> bool:
        return self.image.startswith(("/", "./", "../")) or self.image.endswith((".sif", ".sqsh"))

    @property
    def mlperf_directories(self) -> dict[str, str]:
        """MLPerf's, by the variable that names each on the host, less those that a mount has taken."""
        mounted = {mount.split(":")[1] for mount in self.mounts}
        return {name: path for name, path in _MLPERF_DIRECTORIES.items() if path not in mounted}


def parse_pairs(flag: str, arguments: Sequence[str], name_pattern: str = r"[A-Za-z_][A-Za-z0-9_]*") -> dict[str, str]:
    pairs = [text.partition("=") for text in arguments]
    for name, equals, value in pairs:
        if not equals or not re.fullmatch(name_pattern, name):
            raise ConfigError(f"{flag} {name}{equals}{value}: not NAME=VALUE", f"Such as {flag} max_steps=80")
    return {name: value for name, _, value in pairs}


def parse_mount(text: str) -> str:
    """Runtimes split their lists at commas and colons, and cannot escape either."""
    match = re.fullmatch(r"([^:,]+)(?::(/[^:,]*))?(:r[ow])?", text)
    if not match:
        raise ConfigError(
            f"cannot mount '{text}'", "Give HOST:/INSIDE or HOST:/INSIDE:ro, with no other colon or comma."
        )
    host = Path(match[1]).absolute()
    return f"{host}:{match[2] or host}{match[3] or ''}"
