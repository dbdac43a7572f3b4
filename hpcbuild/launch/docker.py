"""Writes the `docker run` command that starts a job on this host."""

import os
import re
import resource
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hpcbuild.launch.job import IB_DEVICES_VARIABLE, SHELLCHECK_DIRECTIVE, Launch
from hpcbuild.util.errors import ConfigError

INFINIBAND = Path("/dev/infiniband")
_STACK_BYTES = 64 << 20
_CAP_SYS_RESOURCE = 1 << 24


def docker_run(launch: Launch, warn: Callable[[str], None], *, with_mpirun: bool) -> str:
    if launch.is_file:
        raise ConfigError(f"Docker cannot run the image file {launch.image}", "Specify the image by its tag.")
    if launch.nodes > 1:
        warn(f"{launch.target.name} has {launch.nodes} nodes, but the Docker command runs on only one")
    directories = {
        container_path: launch.env.get(name) or launch.target.config_value(name) or os.environ.get(name)
        for name, container_path in launch.mlperf_directories.items()
    }
    mounts = [
        *launch.mounts,
        *(f"{Path(host).absolute()}:{container_path}" for container_path, host in directories.items() if host),
    ]
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", str(launch.ranks)] if with_mpirun else []
    lines = [
        ["docker", "run", "--rm", "--init", *["--gpus=all"] * launch.uses_gpus],
        ["--network=host", "--ipc=host", "--uts=host", "--security-opt=seccomp=unconfined"],
        [*_ulimit_flags(warn)],
        *([f"--device={device}"] for device in _infiniband_devices(launch, warn)),
        *([f"--volume={mount}"] for mount in mounts),
        *([f"--env={name}={value}"] for name, value in launch.env.items()),
        [launch.image, *mpirun, *launch.command],
    ]
    commands = [*map(shlex.join, lines)]
    triggers_shellcheck = re.search(r"[\\$`~\u2018-\u201f]", "".join(commands))
    return (f"{SHELLCHECK_DIRECTIVE}\n" if triggers_shellcheck else "") + " \\\n  ".join(commands) + "\n"


def _ulimit_flags(warn: Callable[[str], None]) -> Iterator[str]:
    """Yield --ulimit flags within the host's limits, because a container that requests more fails to start."""
    for name, resource_id, requested in (
        ("stack", resource.RLIMIT_STACK, _STACK_BYTES),
        ("memlock", resource.RLIMIT_MEMLOCK, -1),
    ):
        hard_limit = resource.getrlimit(resource_id)[1]
        if hard_limit == resource.RLIM_INFINITY or 0 <= requested <= hard_limit or _daemon_can_raise_limits():
            yield f"--ulimit={name}={requested}"
        else:
            warn(f"this host limits {name} to {hard_limit} bytes, which may be too low for RDMA")
            yield f"--ulimit={name}={hard_limit}"


def _daemon_can_raise_limits() -> bool:
    is_rootless = "/run/user/" in os.environ.get("DOCKER_HOST", "")
    with suppress(OSError, IndexError):
        bounding_set = re.findall(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())[0]
        return bool(int(bounding_set, 16) & _CAP_SYS_RESOURCE) and not is_rootless
    return False


def _infiniband_devices(launch: Launch, warn: Callable[[str], None]) -> list[Path]:
    """Return the InfiniBand devices to pass to the container.

    If the run config lists devices, return those that exist, because old configs list ucm devices that current kernels
    do not have. Otherwise, return all the devices that RDMA data transfer uses.
    """
    names = re.findall(r"--device[= ]/dev/infiniband/([\w-]+)", launch.target.config_value(IB_DEVICES_VARIABLE))
    if not names:
        return sorted([*INFINIBAND.glob("rdma_cm"), *INFINIBAND.glob("uverbs*")])
    present = [INFINIBAND / name for name in names if (INFINIBAND / name).exists()]
    if missing := len(names) - len(present):
        warn(
            f"{missing} of the {len(names)} devices in {IB_DEVICES_VARIABLE} do not exist on this host and were omitted"
        )
    return present
