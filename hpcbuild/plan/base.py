"""Settles the base images, their distro and their toolkit."""

import re

from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import BOOTSTRAP
from hpcbuild.cuda.toolkits import find_toolkit
from hpcbuild.model.distros import DISTROS, find_distro, parse_cuda_version, parse_distro
from hpcbuild.plan.model import Base
from hpcbuild.util.errors import ConfigError


def plan_base(image: Image) -> Base:
    table = image.table.base
    with image.at("base", "image"):
        if table.image is None:
            raise ConfigError("the image has no base", 'Set `extends = "mpi-cuda"`, or `image` under [base].')
        distro = parse_distro(table.image)
        if not (distro or table.distro):
            raise ConfigError(
                f"the name '{table.image}' does not state a supported distro",
                f"Set base.distro (--set base.distro=NAME) to one of: {', '.join(DISTROS)}.",
            )
        if parse_cuda_version(table.image) and re.search(r"-(base|runtime)-", table.image):
            raise ConfigError(
                f"'{table.image}' has no CUDA compiler",
                "Name its -devel- twin as base.image, and this one as base.runtime.",
            )
    with image.at("base", "distro"):
        distro = distro if distro and not table.distro else find_distro(table.distro or "")
    with image.at("base", "cuda" if table.cuda else "image"):
        cuda = table.cuda or parse_cuda_version(table.image)
        cuda = cuda and find_toolkit(cuda).version

    bootstrapped = table.image == BOOTSTRAP
    if bootstrapped and not distro.uses_apt:
        raise ConfigError(f"a bootstrap base can be Debian or Ubuntu, not {distro.name}", "Name a base image.")
    architecture = image.table.platform.removeprefix("linux/")
    name = f"hpcbuild-bootstrap:{distro.name}-{architecture}" if bootstrapped else _tagged(table.image)
    runtime = _tagged(table.runtime) if table.runtime else _runtime_twin(name)
    return Base(name, runtime, distro, cuda, bootstrapped)


def _tagged(reference: str) -> str:
    """A bare name could be taken for a stage's."""
    return reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"


def _runtime_twin(reference: str) -> str:
    """NVIDIA publishes a -runtime- image beside each -devel- one. Any other base serves as both."""
    is_nvidias = re.fullmatch(r"(docker\.io/|nvcr\.io/)?nvidia/cuda:[^@]+", reference)
    return reference.replace("-devel-", "-runtime-") if is_nvidias else reference
