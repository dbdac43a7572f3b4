"""Installs OS packages."""

from collections.abc import Iterable

from hpcbuild.quoting import command
from hpcbuild.render.steps import Run
from hpcbuild.spec.distros import Distro

_TOOLS = ("bzip2", "file", "findutils", "gcc", "gzip", "make", "patch", "perl", "tar", "unzip")
# Rocky keeps many -devel packages in a repository that is off by default.
_EXTRA_REPOSITORY = {"rocky8": "powertools", "rocky9": "crb"}


def toolchain(distro: Distro) -> list[str]:
    apt = ("dpkg-dev", "g++", "libc6-dev", "pkg-config", "xz-utils")
    return [*_TOOLS, *distro.pick(apt=apt, dnf=("diffutils", "gcc-c++", "pkgconf-pkg-config", "which", "xz"))]


def compiler_runtimes(distro: Distro) -> list[str]:
    """What the toolchain links in unasked, wherever a build finds that it has OpenMP or C++."""
    return distro.pick(apt=["libgomp1", "libstdc++6"], dnf=["libgomp", "libstdc++"])


def install(distro: Distro, packages: Iterable[str]) -> list[Run]:
    names = sorted(set(packages))
    if not names:
        return []
    listed = " \\\n    ".join(map(command, names))
    if distro.uses_apt:
        commands = [
            "apt-get update -qq",
            f"DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \\\n    {listed}",
            "rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb",
        ]
    else:
        extra = f" --enablerepo={_EXTRA_REPOSITORY[distro.name]}" if distro.name in _EXTRA_REPOSITORY else ""
        commands = [
            f"dnf install -y --setopt=install_weak_deps=False{extra} \\\n    {listed}",
            "dnf clean all",
        ]
    return [Run(commands, network=True)]
