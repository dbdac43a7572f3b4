"""What this machine can reach, as flags for `hpcbuild build`."""

from hpcbuild.engines.docker import Docker
from tools.testbed import say
from tools.testbed.programs import for_bootstrap

_BASE = "debian:12"


def network_flags() -> list[str]:
    return [] if Docker.connect().has_bridge else ["--network", "host"]


def build_flags() -> list[str]:
    engine = Docker.connect()
    if engine.image_id(_BASE) or not engine.pull(_BASE, "linux/amd64"):
        return network_flags()
    say(f"no registry has {_BASE} for this machine, so the base is made from the package mirror")
    for_bootstrap()
    return ["--base", "bootstrap", *network_flags()]
