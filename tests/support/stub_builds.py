"""Replaces the sources that cannot be reached with stand-ins, without changing the image's Dockerfile.

Each replacement is a function that populates a directory. Its `cache_key` attribute identifies the contents.
"""

import shutil
import tarfile
import zipfile

from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Pypi, Url
from hpcbuild.sources.download import download
from hpcbuild.sources.fetch import Fetcher
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.sources.kinds import handler_for
from hpcbuild.sources.pypi import fetch_release
from tests.support.site import SUPPORT

UPSTREAM = SUPPORT / "stand_ins/upstream"
# Real sources from Debian, with versions close to those in the images.
DEBIAN_HWLOC = ['--set=components.hwloc={ version = "2.9.0", source = "debian" }']
DEBIAN_UCX = ['--set=components.ucx={ version = "1.13.1", source = "debian" }']
DEBIAN_OPEN_MPI = ['--set=components.openmpi={ version = "4.1.4", source = "debian", hwloc = true }']


def stand_in(name):
    """Use a source tree from stand_ins/upstream."""

    def populate(directory):
        for part in ("common", name):
            shutil.copytree(UPSTREAM / part, directory, dirs_exist_ok=True)

    populate.cache_key = [
        path.read_bytes()
        for part in ("common", name)
        for path in sorted((UPSTREAM / part).rglob("*"))
        if path.is_file()
    ]
    return populate


def debian_tarball(tarball):
    """Use an upstream tarball from Debian's mirror."""

    def populate(directory):
        name, mirror = tarball.partition("_")[0], apt_mirrors(DISTROS["debian12"])[0][0]
        download([f"{mirror}/pool/main/{name[0]}/{name}/{tarball}"], None, directory.parent / tarball)
        shutil.unpack_archive(directory.parent / tarball, directory.parent / "unpacked")
        next((directory.parent / "unpacked").iterdir()).rename(directory)

    populate.cache_key = tarball
    return populate


def cmake_from_wheel(version):
    """Use CMake's wheel, which contains the same programs as the binary release."""

    def populate(directory):
        fetch_release(Pypi("cmake", version, wheel=True), DISTROS["debian12"], "x86_64", directory.parent / "wheel")
        with zipfile.ZipFile(directory.parent / "wheel") as wheel:
            wheel.extractall(directory.parent / "unpacked")
        next((directory.parent / "unpacked").glob("**/cmake/data")).rename(directory)

    populate.cache_key = ("cmake", version)
    return populate


def replace_sources(monkeypatch, tmp_path, replacements):
    """Make builds use `replacements`, which maps the name of a source's stage to its replacement."""
    real_fetch = Fetcher._fetch

    def fetch(fetcher, stage):
        if stage.name not in replacements:
            return real_fetch(fetcher, stage)

        def populate(target):
            tree = tmp_path / stage.name / "tree"
            tree.parent.mkdir()
            replacements[stage.name](tree)
            if isinstance(stage.source, Url):
                # tar detects the compression from the content, so the file extension does not matter.
                with tarfile.open(target / handler_for(stage.source).file_name, "w") as archive:
                    archive.add(tree, "tree")
            else:
                shutil.copytree(tree, target, dirs_exist_ok=True)

        key = ("stand-in", stage.source, replacements[stage.name].cache_key)
        return fetcher.cache.get_or_add(key, populate, is_current=lambda tree: True)

    monkeypatch.setattr(Fetcher, "_fetch", fetch)


FETCHED = stand_in("fetched")
HUGECTR_2_3 = {
    "cmake.source": cmake_from_wheel("3.17.0"),
    "arrow.source": stand_in("arrow-1.0.1"),
    "dlpack.source": stand_in("dlpack-0.3"),
    "rmm.source": stand_in("rmm-0.16"),
    "rmm.source.spdlog": stand_in("spdlog"),
    "cudf.source": stand_in("cudf-0.16"),
    **{f"cudf.source.{name}": FETCHED for name in ("thrust", "jitify", "libcudacxx")},
    "hugectr.source": stand_in("hugectr-2.3"),
    "hugectr.source.pybind11": FETCHED,
}
HUGECTR_25_03 = {"hugectr.source": stand_in("hugectr-25.03"), "hugectr.source.pybind11": FETCHED}
MPI_CUDA_LATEST = {
    **{f"{name}.source": stand_in(name) for name in ("gdrcopy", "nccl", "nccl-tests")},
    "openmpi.source": debian_tarball("openmpi_5.0.7.orig.tar.xz"),
}
CUDF_LATEST = {
    "rmm.source": stand_in("rmm-26.10"),
    "cudf.source": stand_in("cudf-26.10"),
    **{f"{name}.source.rapids-cmake": FETCHED for name in ("rmm", "cudf")},
    **{f"cudf.source.{name}": FETCHED for name in ("kvikio", "rtcx")},
}
