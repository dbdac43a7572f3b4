"""Finds the flags that `hpcbuild build` needs on this machine, depending on its network and registry access."""

from hpcbuild.engines.docker import Docker
from tools.testbed import say
from tools.testbed.programs import install_mmdebstrap

_BASE = "debian:12"


def network_flags() -> list[str]:
    return [] if Docker.connect().has_bridge else ["--network", "host"]


def build_flags() -> list[str]:
    engine = Docker.connect()
    if engine.image_id(_BASE) or not engine.pull(_BASE, "linux/amd64"):
        return network_flags()
    say(f"cannot pull {_BASE}, so the base image will be bootstrapped from the package mirror")
    install_mmdebstrap()
    return ["--base", "bootstrap", *network_flags()]
