"""Debian's sources and package names are rejected on a distribution that uses dnf."""

import re

import pytest

from tests.support.workspace import SHIPPED_IMAGES

DEBIAN_NAMES = r"[\w.+-]+-dev(?![\w.-])|dpkg-source|libpmix2|-linux-gnu/"
ROCKY = 'base = "rockylinux:9"\n'


def debian_names(dockerfile):
    """Return Debian's names in the stages that do not start from a Debian image, as some fetch stages do."""
    stages = [stage for stage in dockerfile.split("\nFROM ") if not stage.startswith("debian:")]
    return re.findall(DEBIAN_NAMES, "\n".join(stages))


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("image", SHIPPED_IMAGES)
def test_shipped_image_on_rocky_is_rejected_or_has_no_debian_names(project, image, version):
    # It keeps the image's toolkit, so that a missing one is not the reason for a rejection.
    base = re.sub(r"ubuntu[\d.]+$|^debian:12$", f"rockylinux{version}", project.plan(image).base.image)
    outcome = project.run("render", image, "--base", base, code=(0, 2))
    assert debian_names(outcome.out) == []
    assert outcome.code == 0 or f"rocky{version}" in outcome.err


def test_error_names_every_component_and_its_remedy_works(project):
    argv = ["render", "mpi-cuda", "--base", "rockylinux:9"]
    remedies = re.findall(r"--set ([\w.=-]*\w)", project.rejected(*argv))
    assert remedies == ["components.ucx.source=release", "components.openmpi.source=release"]
    text = project.run(*argv, *(f"--set={remedy}" for remedy in remedies)).out
    assert debian_names(text) == []
    assert "/v1.13.1/ucx-1.13.1.tar.gz" in text and "/v4.1/openmpi-4.1.4.tar.bz2" in text


def test_debians_tarball_without_its_patches_is_accepted(project):
    project.image(ROCKY + 'components.hwloc = { version = "2.9.0", source = "debian" }')
    text = project.run("render", "app").out
    assert "--tar-only hwloc" in text
    assert debian_names(text) == []


def test_patched_source_is_accepted_if_the_image_installs_dpkg(project):
    project.image(ROCKY + 'components.ucx = { version = "1.13.1", source = "debian", packages.build = ["dpkg-dev"] }')
    assert "dpkg-source" in project.run("render", "app").out


def test_source_package_of_the_images_own_distro_is_rejected_while_planning(project):
    project.recipe("tool", extra_sources="{'data': AptSource('words', patched=False)}")
    project.image(ROCKY + 'components.tool = {}\ncomponents.a = { source.apt-source = "hello", build = "make" }')
    error = " ".join(project.rejected("show", "app").split())
    assert "components.tool: the source package words cannot be fetched, because rocky9 has no apt" in error
    assert "components.a.source: the source package hello cannot be fetched" in error
    assert "Use a url or git source" in error


def test_debian_package_names_are_rejected_wherever_they_are_set(project):
    project.recipe("tool", packages="Packages(build=['zlib1g-dev'])")
    project.image(
        ROCKY + 'packages = ["libboost-all-dev", "git"]\n'
        'components.tool = {}\ncomponents.hwloc.packages = ["python3-dev"]'
    )
    error = " ".join(project.rejected("render", "app").split())
    assert "app.toml:2: packages: rocky9 does not have Debian's libboost-all-dev." in error
    assert "components.tool: rocky9 does not have Debian's zlib1g-dev" in error and "c.distro.pick" in error
    assert "components.hwloc.packages: rocky9 does not have Debian's python3-dev." in error


def test_rpm_whose_name_resembles_debians_is_accepted(project):
    project.image(ROCKY + 'packages = ["rocm-dev", "libaio-devel", "cuda-cudart-dev-10-2"]')
    assert "rocm-dev" in project.run("render", "app").out


def test_mpi4py_that_needs_a_newer_python_is_rejected(project):
    argv = ["render", "mpi-cuda-latest", "--base", "nvidia/cuda:12.9.1-devel-rockylinux8"]
    assert "mpi4py 4.1.1 requires Python 3.8 or later, but rocky8 has Python 3.6" in project.rejected(*argv)
    project.run(*argv, "--set=components.mpi4py=3.1.6")
