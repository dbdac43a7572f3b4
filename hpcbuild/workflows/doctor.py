"""What this machine has and lacks."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from hpcbuild.cuda.gpus import host_gpus
from hpcbuild.engines.detect import NAMES, find_build_engine
from hpcbuild.engines.docker import Docker
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import PrerequisiteError

_ROOMY_GIB = 20
_PROGRAMS = {
    "git": "git sources need it",
    "mmdebstrap": "--base bootstrap needs it",
}


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "limited", "missing"]  # only "missing" stops every build
    detail: str
    remedy: str = ""


def examine() -> list[Finding]:
    return [*_engines(), *_programs(), _gpu(), _cache()]


def _engines() -> list[Finding]:
    found = [finding for name in NAMES for finding in _engine(name)]
    if any(finding.status == "ok" for finding in found):
        return found
    return [replace(finding, status="missing") for finding in found]


def _engine(name: str) -> Iterator[Finding]:
    try:
        engine = find_build_engine(name, Cache.locate().root)
    except PrerequisiteError as lack:
        yield Finding(name, "limited", lack.message, lack.hint)
        return
    yield Finding(name, "ok", f"version {engine.version}, {engine.cores} cores")
    if isinstance(engine, Docker) and not engine.has_bridge:
        remedy = 'Build with --network host, or set network = "host" in hpcbuild.toml.'
        yield Finding("network", "limited", "Docker has no bridge network", remedy)


def _programs() -> Iterator[Finding]:
    for name, need in _PROGRAMS.items():
        path = shutil.which(name)
        yield (Finding(name, "ok", path) if path else Finding(name, "limited", need, f"Install the package {name}."))


def _gpu() -> Finding:
    if gpus := host_gpus():
        return Finding("gpu", "ok", ", ".join(f"{gpu.name} (SM {gpu.sm})" for gpu in gpus))
    remedy = "Run `hpcbuild test REF --require-gpu` on a machine that has one."
    return Finding("gpu", "limited", "none, so GPU checks are skipped", remedy)


def _cache() -> Finding:
    cache = Cache.locate()
    move = "Point HPCBUILD_CACHE at another folder."
    existing = next(directory for directory in (cache.root, *cache.root.parents) if os.path.exists(directory))  # noqa: PTH110
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding("cache", "missing", f"cannot write to {cache.root}", move)
    free = shutil.disk_usage(existing).free / 2**30
    detail = f"{cache.root}, {free:.0f} GiB free"
    return Finding("cache", "ok", detail) if free >= _ROOMY_GIB else Finding("cache", "limited", detail, move)
