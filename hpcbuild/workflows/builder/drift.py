"""Finds OS packages whose versions differ from those in the lock file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcbuild.checks.runners import CheckRunner
from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.manifest import BUILD_PACKAGES
from hpcbuild.model.stages import SOURCE_DIR
from hpcbuild.render.graph.packages import LIST_PACKAGES, REPOSITORY_STAGES, parse_package_versions
from hpcbuild.util.errors import BuildError

UPDATE_HINT = "To accept the new versions, run `hpcbuild lock --update os-packages`."


def drift_message(drift: Sequence[str]) -> str:
    return f"OS package versions differ from the lock file: {', '.join(drift)}"


def fetched_package_versions(trees: Mapping[str, Path]) -> dict[str, str]:
    """Return the versions in the fetched package repositories, and in their base images."""
    directories = [trees[stage] / SOURCE_DIR[1:] for stage in REPOSITORY_STAGES.values() if stage in trees]
    return parse_package_versions("".join((directory / "versions").read_text() for directory in directories))


def package_drift(lock: Lock | None, versions: Mapping[str, str]) -> list[str]:
    locked = lock.os_packages.versions if lock else {}
    return [
        f"{name} {locked[name]} -> {versions[name]}"
        for name in sorted(versions)
        if locked.get(name, versions[name]) != versions[name]
    ]


def image_package_drift(lock: Lock | None, image: CheckRunner) -> list[str]:
    """Check the packages that are installed in the image, and those that it was built with."""
    if not (lock and lock.os_packages.versions):
        return []
    result = image.run(f"cat {BUILD_PACKAGES}/packages 2>/dev/null; echo = && {LIST_PACKAGES}", 120)
    if result.returncode:
        raise BuildError(f"cannot list the OS packages of the image: {result.stderr.strip()}")
    return sorted(
        {
            line
            for listing in result.stdout.split("=\n")
            for line in package_drift(lock, parse_package_versions(listing))
        }
    )
