"""Installs OS packages, and creates the repositories from which an offline build installs them."""

from collections.abc import Iterable, Sequence

from hpccm import building_blocks

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.distros import Distro
from hpcbuild.model.hpccm_scope import hpccm_scope
from hpcbuild.model.sources import OsPackages
from hpcbuild.model.stages import Run, Stage, Step
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.scripts import script
from hpcbuild.util.quoting import Shell, command, quote

# These print the name and version of each installed package.
_LIST_DEBS = "dpkg-query -W -f '${Package} ${Version}\\n'"
_LIST_RPMS = "rpm -qa --qf '%{NAME} %{EVR}\\n'"
LIST_PACKAGES = f"if [ -f /var/lib/dpkg/status ]; then {_LIST_DEBS}; else {_LIST_RPMS}; fi"

_COMMON_TOOLS = ("bzip2", "file", "findutils", "gcc", "gzip", "make", "patch", "perl", "tar", "unzip")
# Rocky Linux has many -devel packages in a repository that is disabled by default.
_EXTRA_REPOSITORY_FLAGS = {"rocky8": "--enablerepo=powertools", "rocky9": "--enablerepo=crb"}
# The minimal images of Rocky Linux and UBI have only microdnf, whose Boolean options must be 0 or 1.
_FALL_BACK_TO_MICRODNF = 'if ! command -v dnf >/dev/null; then dnf() { microdnf "$@"; }; fi'
REPOSITORY_STAGES = {"devel": "base.packages", "runtime": "runtime.packages"}


def toolchain_packages(distro: Distro) -> list[str]:
    """Return the packages of the toolchain stage in `hpcbuild build`, which lock files and bundles record.

    Existing bundles contain only these, so a build must still work without any package that is added here.
    """
    apt: tuple[str, ...] = ("dpkg-dev", "g++", "libc6-dev", "pkg-config", "xz-utils")
    # The ccache of older releases does not support namespaces, and Red Hat's distributions have no ccache.
    apt += ("ccache",) if distro.gcc >= 11 else ()
    return [*_COMMON_TOOLS, *distro.pick(apt=apt, dnf=("diffutils", "gcc-c++", "pkgconf-pkg-config", "which", "xz"))]


def compiler_packages(distro: Distro) -> list[str]:
    """Return the toolchain's packages without ccache, and without those that apt installs as their dependencies."""
    return distro.pick(apt=["dpkg-dev", "file", "g++", "pkg-config", "unzip"], dnf=toolchain_packages(distro))


def pruner_packages(plan: Plan) -> list[str]:
    """No final stage gets these, and a lock file does not ask for them, so `prune-sm` does not make one stale."""
    return ["python3"] if plan.pruning else []


def stage_packages(plan: Plan, stage: str) -> list[str]:
    """Return every OS package that is added to the base image of the devel or runtime stage."""
    distro, image_packages = plan.base.distro, plan.table.packages
    if stage == "devel":
        component_packages = [name for c in plan.components.values() for name in (*c.packages.build, *c.packages.run)]
        tools = [*toolchain_packages(distro), *pruner_packages(plan)]
        return sorted({*tools, *component_packages, *image_packages.build, *image_packages.run})
    names = {*image_packages.run, *(name for c in plan.runtime_components for name in c.packages.run)}
    if any(c.runtime and c.is_built for c in plan.components.values()):
        # The compiler links these libraries implicitly whenever a build uses OpenMP or C++.
        names.update(distro.pick(apt=["libgomp1", "libstdc++6"], dnf=["libgomp", "libstdc++"]))
    return sorted(names)


def install(distro: Distro, packages: Iterable[str]) -> list[Run]:
    names = sorted(set(packages))
    flags = [_EXTRA_REPOSITORY_FLAGS[distro.name]] if distro.name in _EXTRA_REPOSITORY_FLAGS else []
    return [Run(install_commands(distro, names, flags), network=True, os_packages=names)] if names else []


def install_commands(distro: Distro, names: Sequence[str], flags: Sequence[str]) -> list[str]:
    """Return the commands of HPCCM's `packages` block, with a more thorough removal of the package manager's cache."""
    options = [*distro.pick(apt=[], dnf=["--setopt=install_weak_deps=0"]), *flags]
    with hpccm_scope(distro.name):
        [[step]] = building_blocks.packages(ospackages=[*map(quote, names)], extra_opts=options)
    if not distro.uses_apt:
        install = step.commands[0].replace("yum", "dnf", 1)  # not every image has the yum alias
        return [_FALL_BACK_TO_MICRODNF, install, "dnf clean all"]
    update, install, clean = step.commands
    return [" ".join([update, *flags]), install, f"{clean} /var/cache/apt/*.bin /var/cache/apt/archives/*.deb"]


def repository_stages(plan: Plan) -> list[Stage]:
    """Return the stages that create the offline repositories for devel and runtime.

    Two are enough, because every other stage installs a subset of those that `stage_packages` lists for devel.
    """
    distro, stages = plan.base.distro, []
    create_repository = Shell(f"sh {WORK_DIR}/repository.sh {distro.pick(apt='apt', dnf='dnf')}")
    for final, base in (("devel", plan.base.image), ("runtime", plan.base.runtime)):
        names = stage_packages(plan, final)
        flags = [_EXTRA_REPOSITORY_FLAGS[distro.name]] if names and distro.name in _EXTRA_REPOSITORY_FLAGS else []
        steps: list[Step] = [script("repository.sh"), Run([command(create_repository, *flags, *names)], network=True)]
        source = OsPackages(tuple(names), tuple(map(str, plan.repositories)))
        stages.append(Stage(REPOSITORY_STAGES[final], f"The OS packages of {final}", steps, image=base, source=source))
    return stages


def list_packages(distro: Distro) -> str:
    return distro.pick(apt=_LIST_DEBS, dnf=_LIST_RPMS)


def parse_package_versions(listing: str) -> dict[str, str]:
    """Parse the output of LIST_PACKAGES. If a package is listed twice, the later line is used."""
    versions = {fields[0]: fields[1] for fields in map(str.split, listing.splitlines()) if len(fields) == 2}
    versions.pop("gpg-pubkey", None)  # rpm lists each key that it has imported as a version of this package
    return versions
