"""Installs OS packages from the distribution's mirror or, in an offline build, from a repository in a fetch stage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.distros import Distro
from hpcbuild.model.sources import OsPackages
from hpcbuild.model.stages import SOURCE_DIR, Mount, Run, Stage, Step
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.scripts import script
from hpcbuild.util.quoting import Shell, command

# Prints the name and version of each installed package.
LIST_PACKAGES = (
    "if [ -f /var/lib/dpkg/status ]; then dpkg-query -W -f '${Package} ${Version}\\n'; "
    "else rpm -qa --qf '%{NAME} %{EVR}\\n'; fi"
)

_COMMON_TOOLS = ("bzip2", "file", "findutils", "gcc", "gzip", "make", "patch", "perl", "tar", "unzip")
# Rocky Linux has many -devel packages in a repository that is disabled by default.
_EXTRA_REPOSITORY_FLAGS = {"rocky8": "--enablerepo=powertools", "rocky9": "--enablerepo=crb"}
REPOSITORY_STAGES = {"devel": "base.packages", "runtime": "runtime.packages"}
_MOUNT_POINT = f"{WORK_DIR}/in"


def toolchain_packages(distro: Distro) -> list[str]:
    """Return the packages of the toolchain stage.

    Existing bundles contain only these, so a build must still work without any package that is added here.
    """
    apt: tuple[str, ...] = ("dpkg-dev", "g++", "libc6-dev", "pkg-config", "xz-utils")
    # The ccache of older releases does not support namespaces, and Red Hat's distributions have no ccache.
    apt += ("ccache",) if distro.gcc >= 11 else ()
    return [*_COMMON_TOOLS, *distro.pick(apt=apt, dnf=("diffutils", "gcc-c++", "pkgconf-pkg-config", "which", "xz"))]


def stage_packages(plan: Plan, stage: str) -> list[str]:
    """Return every OS package that the devel or runtime stage adds to its base image."""
    distro, image_packages = plan.base.distro, plan.table.packages
    if stage == "devel":
        component_packages = [name for c in plan.components.values() for name in (*c.packages.build, *c.packages.run)]
        return sorted({*toolchain_packages(distro), *component_packages, *image_packages.build, *image_packages.run})
    names = {*image_packages.run, *(name for c in plan.runtime_components for name in c.packages.run)}
    if any(c.runtime and c.is_built for c in plan.components.values()):
        # The compiler links these libraries implicitly whenever a build uses OpenMP or C++.
        names.update(distro.pick(apt=["libgomp1", "libstdc++6"], dnf=["libgomp", "libstdc++"]))
    return sorted(names)


def install(distro: Distro, packages: Iterable[str]) -> list[Run]:
    names = sorted(set(packages))
    if not names:
        return []
    flags = f" {_EXTRA_REPOSITORY_FLAGS[distro.name]}" if distro.name in _EXTRA_REPOSITORY_FLAGS else ""
    return [Run(_install_commands(distro, names, flags), network=True, os_packages=names)]


def _install_commands(distro: Distro, names: Sequence[str], flags: str) -> list[str]:
    arguments = " \\\n    ".join(map(command, names))
    if not distro.uses_apt:
        return [f"dnf install -y --setopt=install_weak_deps=False{flags} \\\n    {arguments}", "dnf clean all"]
    return [
        f"apt-get update -qq{flags}",
        f"DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends{flags} \\\n    {arguments}",
        "rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb",
    ]


def repository_stages(plan: Plan) -> list[Stage]:
    """Return the stages that create the offline repositories for devel and runtime.

    Two are enough, because every other stage installs a subset of devel's packages.
    """
    distro, stages = plan.base.distro, []
    create_repository = Shell(f"sh {WORK_DIR}/repository.sh {distro.pick(apt='apt', dnf='dnf')}")
    for final, base in (("devel", plan.base.image), ("runtime", plan.base.runtime)):
        names = stage_packages(plan, final)
        flags = [_EXTRA_REPOSITORY_FLAGS[distro.name]] if names and distro.name in _EXTRA_REPOSITORY_FLAGS else []
        steps: list[Step] = [script("repository.sh"), Run([command(create_repository, *flags, *names)], network=True)]
        source = OsPackages(tuple(names))
        stages.append(Stage(REPOSITORY_STAGES[final], f"The OS packages of {final}.", steps, image=base, source=source))
    return stages


def with_offline_installs(stage: Stage, distro: Distro) -> Stage:
    """Rewrite a stage to install its OS packages from the offline repository."""
    flags = distro.pick(
        apt=f" -oDir::Etc::SourceList={_MOUNT_POINT}/sources.list -oDir::Etc::SourceParts=- -oAPT::Sandbox::User=root",
        dnf=f" --repofrompath=bundle,{_MOUNT_POINT} --repo=bundle --setopt=bundle.module_hotfixes=1 --nogpgcheck",
    )
    mount = Mount(REPOSITORY_STAGES.get(stage.name, REPOSITORY_STAGES["devel"]), SOURCE_DIR, _MOUNT_POINT)
    steps = [
        Run(_install_commands(distro, step.os_packages, flags), [mount])
        if isinstance(step, Run) and step.os_packages
        else step
        for step in stage.steps
    ]
    return replace(stage, steps=steps)


def parse_package_versions(listing: str) -> dict[str, str]:
    """Parse the output of LIST_PACKAGES. If a package is listed twice, the later line is used."""
    return {fields[0]: fields[1] for fields in map(str.split, listing.splitlines()) if len(fields) == 2}
