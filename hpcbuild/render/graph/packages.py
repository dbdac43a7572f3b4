"""Installs OS packages: from the distro's mirror, or offline from a repository that a source's stage holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.distros import Distro
from hpcbuild.model.sources import OsPackages
from hpcbuild.model.stages import SOURCE_DIR, Mount, Run, Stage, Step
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.scripts import script
from hpcbuild.util.quoting import Shell, command

# Prints the name and version of each package that a system has.
LIST_PACKAGES = (
    "if [ -f /var/lib/dpkg/status ]; then dpkg-query -W -f '${Package} ${Version}\\n'; "
    "else rpm -qa --qf '%{NAME} %{EVR}\\n'; fi"
)

_TOOLS = ("bzip2", "file", "findutils", "gcc", "gzip", "make", "patch", "perl", "tar", "unzip")
# Rocky keeps many -devel packages in a repository that is off by default.
_EXTRA_REPOSITORY = {"rocky8": "--enablerepo=powertools", "rocky9": "--enablerepo=crb"}
REPOSITORIES = {"devel": "base.packages", "runtime": "runtime.packages"}
_MOUNTED = f"{WORK_DIR}/in"


def toolchain(distro: Distro) -> list[str]:
    """Users' bundles hold just these, so a package that is added here must be one that a build can do without."""
    apt: tuple[str, ...] = ("dpkg-dev", "g++", "libc6-dev", "pkg-config", "xz-utils")
    # Older releases have a ccache without namespaces, and Red Hat's have none.
    apt += ("ccache",) if distro.gcc >= 11 else ()
    return [*_TOOLS, *distro.pick(apt=apt, dnf=("diffutils", "gcc-c++", "pkgconf-pkg-config", "which", "xz"))]


def packages_of(plan: Plan, stage: str) -> list[str]:
    """All that the devel or the runtime stage adds to its base."""
    distro, own = plan.base.distro, plan.table.packages
    if stage == "devel":
        needed = [name for c in plan.components.values() for name in (*c.packages.build, *c.packages.run)]
        return sorted({*toolchain(distro), *needed, *own.build, *own.run})
    names = {*own.run, *(name for c in plan.runtime_components for name in c.packages.run)}
    if any(c.runtime and c.is_built for c in plan.components.values()):
        # What the toolchain links in unasked, wherever a build finds that it has OpenMP or C++.
        names.update(distro.pick(apt=["libgomp1", "libstdc++6"], dnf=["libgomp", "libstdc++"]))
    return sorted(names)


def install(distro: Distro, packages: Iterable[str]) -> list[Run]:
    names = sorted(set(packages))
    if not names:
        return []
    flags = f" {_EXTRA_REPOSITORY[distro.name]}" if distro.name in _EXTRA_REPOSITORY else ""
    return [Run(_commands(distro, names, flags), network=True, installs=names)]


def _commands(distro: Distro, names: Sequence[str], flags: str) -> list[str]:
    listed = " \\\n    ".join(map(command, names))
    if not distro.uses_apt:
        return [f"dnf install -y --setopt=install_weak_deps=False{flags} \\\n    {listed}", "dnf clean all"]
    return [
        f"apt-get update -qq{flags}",
        f"DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends{flags} \\\n    {listed}",
        "rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb",
    ]


def repository_stages(plan: Plan) -> list[Stage]:
    """Each earlier stage installs some of what devel does, so two repositories serve them all."""
    distro, stages = plan.base.distro, []
    tool = Shell(f"sh {WORK_DIR}/repository.sh {distro.pick(apt='apt', dnf='dnf')}")
    for final, base in (("devel", plan.base.image), ("runtime", plan.base.runtime)):
        names = packages_of(plan, final)
        flags = [_EXTRA_REPOSITORY[distro.name]] if names and distro.name in _EXTRA_REPOSITORY else []
        steps: list[Step] = [script("repository.sh"), Run([command(tool, *flags, *names)], network=True)]
        source = OsPackages(tuple(names))
        stages.append(Stage(REPOSITORIES[final], f"The OS packages of {final}.", steps, image=base, source=source))
    return stages


def installing_offline(stage: Stage, distro: Distro) -> Stage:
    flags = distro.pick(
        apt=f" -oDir::Etc::SourceList={_MOUNTED}/sources.list -oDir::Etc::SourceParts=- -oAPT::Sandbox::User=root",
        dnf=f" --repofrompath=bundle,{_MOUNTED} --repo=bundle --setopt=bundle.module_hotfixes=1 --nogpgcheck",
    )
    mount = Mount(REPOSITORIES.get(stage.name, REPOSITORIES["devel"]), SOURCE_DIR, _MOUNTED)
    steps = [
        Run(_commands(distro, step.installs, flags), [mount]) if isinstance(step, Run) and step.installs else step
        for step in stage.steps
    ]
    return replace(stage, steps=steps)


def parse_package_versions(listing: str) -> dict[str, str]:
    """From lines of name and version. A later line wins."""
    return {words[0]: words[1] for words in map(str.split, listing.splitlines()) if len(words) == 2}
