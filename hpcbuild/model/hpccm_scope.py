"""HPCCM stores the output format, distribution and CPU architecture in module globals. Only this module sets them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import hpccm.config

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.platforms import PLATFORMS

_GLOBALS_LOCK = threading.RLock()
# HPCCM does not support Debian or UBI, so map them to distributions that have the same package names.
_HPCCM_DISTROS = {"debian12": "ubuntu22", "debian13": "ubuntu24", "ubi8": "rhel8", "ubi9": "rockylinux9"}


@contextmanager
def hpccm_scope(
    distro: str = "debian12", platform: str = "linux/amd64", cpu_target: str | None = None
) -> Iterator[None]:
    """Set HPCCM's globals for a distribution and platform, regardless of the host, and restore them on exit."""
    with _GLOBALS_LOCK:
        saved = {key: value for key, value in vars(hpccm.config).items() if key.startswith("g_")}
        try:
            hpccm.config.set_container_format("docker")
            hpccm.config.set_cpu_architecture(PLATFORMS[platform])
            hpccm.config.set_linux_distro(
                _HPCCM_DISTROS.get(distro, distro.removesuffix(".04").replace("rocky", "rockylinux"))
            )
            hpccm.config.set_singularity_version("3.2")
            hpccm.config.set_working_directory(f"{WORK_DIR}/tmp")
            hpccm.config.g_cpu_target = cpu_target
            hpccm.config.g_singularity_tmp_fallback = False
            yield
        finally:
            vars(hpccm.config).update(saved)
