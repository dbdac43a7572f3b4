"""What an image asks of a building block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hpcbuild.cuda.sm import SmList
from hpcbuild.model.distros import Distro
from hpcbuild.model.sources import Source

# The options of a block, by HPCCM's names.
Options = Mapping[str, Any]
# Any dependency that provides MPI's compiler wrappers has this name too.
MPI = "mpi"


@dataclass(frozen=True)
class Request:
    """A component's table in the image file, and what the rest of the image contributes to it."""

    block: str
    version: str
    prefix: str
    options: Options
    args: Sequence[str]
    source: Source | None  # replaces the block's download
    is_local: bool  # `source` is a host directory, which may contain outputs of a build on the host
    device_code: bool  # whether the image file declares that the source has device code
    distro: Distro
    platform: str
    cuda: str  # the toolkit version
    prefixes: Mapping[str, str] = field(default_factory=dict)  # of each dependency, by its name and by its block's
    compilers: Mapping[str, str] = field(default_factory=dict)  # those that the dependencies provide
    sm: SmList = field(default_factory=SmList)  # empty until the steps of a block with device code are rendered

    @property
    def is_x86(self) -> bool:
        return self.platform == "linux/amd64"
