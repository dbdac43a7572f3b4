"""Runs the host's apt without root, and creates base images with mmdebstrap."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hpcbuild.model.distros import Distro
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.util import process
from hpcbuild.util.errors import PrerequisiteError

# apt installs usrmerge, which depends on 47 MB of Perl and is not needed once the base image has been created.
_REMOVE_PERL_HOOK = (
    '--customize-hook=APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get -qq -y -oDPkg::Chroot-Directory="$1" --purge install '
    "usr-is-merged usrmerge- perl- perl-modules-5.36- libperl5.36- libnumber-compare-perl- libtext-glob-perl-"
)


def rootless_apt(directory: Path, kind: str, distro: Distro) -> list[str]:
    """Return an apt-get command for `deb` or `deb-src` that needs no root, after updating its lists in `directory`."""
    keyring = f"/usr/share/keyrings/{distro.id}-archive-keyring.gpg"
    lines = [
        f"{kind} [signed-by={keyring}] {uri} {suite} {_archive_areas(distro)}\n" for uri, suite in apt_mirrors(distro)
    ]
    (directory / "sources.list").write_text("".join(lines))
    source_options = {"Dir::Etc::SourceList": directory / "sources.list", "Dir::Etc::SourceParts": os.devnull}
    apt = [*apt_command(directory), *(f"-o{name}={value}" for name, value in source_options.items())]
    process.run([*apt, "update"])
    return apt


def apt_command(directory: Path) -> list[str]:
    """Return an apt-get command that keeps its package lists and its cache in `directory`."""
    (directory / "lists/partial").mkdir(parents=True)
    options = {
        "Dir::State::Lists": directory / "lists",
        "Dir::Cache": directory,
        "APT::Sandbox::User": "root",
        "Acquire::Retries": 3,
        "Acquire::http::Timeout": 30,
    }
    return ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]


def bootstrap(distro: Distro, platform: str, mirrors: Sequence[str], archive: Path) -> None:
    """Create a minimal root file system. If no mirror is configured here or on the host, mmdebstrap picks one."""
    if not shutil.which("mmdebstrap"):
        raise PrerequisiteError(
            "a bootstrap base image requires mmdebstrap, which is not on PATH", "Install mmdebstrap."
        )
    suites = [(uri, distro.codename) for uri in mirrors] or apt_mirrors(distro)
    process.run(
        [
            "mmdebstrap",
            "--variant=apt",
            # Debian's official images set these too. They speed up every step that installs packages.
            "--dpkgopt=force-unsafe-io",
            '--aptopt=Acquire::Languages "none"',
            f"--architectures={platform.removeprefix('linux/')}",
            f"--components={_archive_areas(distro)}",
            *(["--include=ca-certificates"] if any(uri.startswith("https") for uri, _ in suites) else []),
            '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"',  # copied from the host
            *([_REMOVE_PERL_HOOK] if distro.name == "debian12" else []),
            distro.codename,
            archive,
            *(f"deb {uri} {suite} {_archive_areas(distro)}" for uri, suite in suites),
        ]
    )


def _archive_areas(distro: Distro) -> str:
    return "main universe" if distro.id == "ubuntu" else "main"
