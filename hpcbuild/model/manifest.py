"""What an image carries about itself. Keys that a later release adds are passed over."""

import json
import re
from dataclasses import dataclass

from hpcbuild.util.errors import ConfigError

SCHEMA = 1
METADATA_DIR = "/usr/local/share/hpcbuild"
MANIFEST = f"{METADATA_DIR}/image.json"
STUBS = f"{METADATA_DIR}/stubs"
EMBEDDED_LOCK = f"{METADATA_DIR}/image.lock"  # what its sources resolved to
BUILD_PACKAGES = f"{METADATA_DIR}/build"  # holds `packages`, the OS packages that it was built with
BASE_LISTING = f"{METADATA_DIR}/base"  # by which the audit knows what was inherited
WORLD_CHECK = "mpi-allreduce-check"  # an MPI may bring this program, which fails unless its world has the given size
SM_LABEL = "hpcbuild.sm"
PLAN_LABEL = "hpcbuild.plan"

# Each name has a module in hpcbuild/audit/rules. The table is in this layer because `config` validates waivers with it.
AUDIT_RULES = (
    "missing-sm",
    "partial-sm",
    "stray-sm",
    "damaged-file",
    "missing-library",
    "missing-symbol-version",
    "driver-library",
    "cuda-stub",
    "library-clash",
    "empty-path-entry",
    "container-variables",
)


@dataclass(frozen=True)
class Waiver:
    """Lets one rule's findings pass in the files that a glob matches. In a recipe, the glob starts at the prefix."""

    rule: str
    path: str
    reason: str


@dataclass(frozen=True)
class ManifestComponent:
    name: str
    version: str
    prefix: str
    license: str = ""
    needs: tuple[str, ...] = ()
    device_code: bool = False
    ptx: bool = False
    in_base: bool = False
    shares_prefix: bool = False

    @property
    def file_list(self) -> str:
        """One that shares its prefix leaves a list of its own files there."""
        return f"{self.prefix}/share/hpcbuild/{self.name}.files"


@dataclass(frozen=True)
class ManifestCheck:
    name: str
    run: str = ""
    expect: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    gpu: bool = False
    driver_stub: bool = False
    timeout: int = 120


@dataclass(frozen=True)
class Manifest:
    name: str
    stage: str
    cuda: str | None
    sm: tuple[str, ...]
    components: tuple[ManifestComponent, ...]
    checks: tuple[ManifestCheck, ...]
    waivers: tuple[Waiver, ...] = ()
    workdir: str | None = None
    fabrics: tuple[str, ...] = ()

    @property
    def has_ptx(self) -> bool:
        return all(component.ptx for component in self.components if component.device_code)

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[0-9]+[af]?", sm) for sm in self.sm) or not re.match(r"[0-9]+\.", self.cuda or "0."):
            raise ValueError("not an SM list and a toolkit")


def parse_manifest(text: str | bytes, owner: str) -> Manifest:
    from pydantic import TypeAdapter  # slow to import, and the audit of one file does without it

    try:
        if (schema := json.loads(text)["schema"]) > SCHEMA:
            raise ConfigError(f"{owner} was built by a newer hpcbuild (schema {schema})", "Upgrade hpcbuild.")
        return TypeAdapter(Manifest).validate_json(text)
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{MANIFEST} of {owner} is damaged", "Build the image again.") from None
