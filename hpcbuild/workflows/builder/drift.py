"""Finds OS packages whose versions differ from those in the lock file."""

from collections.abc import Mapping
from pathlib import Path

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.manifest import BUILD_PACKAGES
from hpcbuild.model.stages import SOURCE_DIR
from hpcbuild.render.graph.packages import LIST_PACKAGES, REPOSITORIES, parse_package_versions
from hpcbuild.util.errors import BuildError


def fetched_package_versions(trees: Mapping[str, Path]) -> dict[str, str]:
    """Those of the OS packages' repositories among these trees, and of their bases."""
    directories = [trees[stage] / SOURCE_DIR[1:] for stage in REPOSITORIES.values() if stage in trees]
    return parse_package_versions("".join((directory / "versions").read_text() for directory in directories))


def package_drift(lock: Lock | None, found: Mapping[str, str]) -> list[str]:
    locked = lock.os_packages.versions if lock else {}
    return [
        f"{name} {locked[name]} -> {found[name]}"
        for name in sorted(found)
        if locked.get(name, found[name]) != found[name]
    ]


def image_package_drift(lock: Lock | None, image: CheckRunner) -> list[str]:
    """Among those that the image has, and those that it was built with."""
    if not (lock and lock.os_packages.versions):
        return []
    done = image.run(f"cat {BUILD_PACKAGES}/packages 2>/dev/null; echo = && {LIST_PACKAGES}", 120)
    if done.returncode:
        raise BuildError(f"cannot list the OS packages of the image: {done.stderr.strip()}")
    return sorted(
        {line for listing in done.stdout.split("=\n") for line in package_drift(lock, parse_package_versions(listing))}
    )
