"""Keys and digests stored in users' caches, lock files and bundles. The expected values come from the first release."""

from pathlib import Path

import pytest

from hpcbuild.lock.lockfile import lock_key
from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import AptSource, Conda, Git, OsPackages, Pin, Pypi, Url, Wheels
from hpcbuild.model.stages import Stage, lock_name
from hpcbuild.plan.pins import lockable_sources
from hpcbuild.render.graph.packages import toolchain_packages
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.fetch import Fetcher
from hpcbuild.sources.trees import contents_of, digest_of
from hpcbuild.workflows.builder.image_build import ImageBuild

HASH, COMMIT = "a" * 64, "b" * 40
PINS = (Pin("a", "1", "a-1.whl", HASH), Pin("b", "2", "b-2.whl", HASH))
SOURCES = {
    "url": Url("https://example.com/it's/a-1.tar.gz?key=1"),
    "url with a hash": Url("https://example.com/a-1.tar.gz", HASH),
    "git": Git("git@example.com:team/a.git", "v1", COMMIT),
    "pypi": Pypi("a", "1"),
    "pypi with a hash": Pypi("a", "1", HASH, wheel=True),
    "wheels": Wheels(("b>=2", "a @ https://example.com/a.whl")),
    "pinned wheels": Wheels(("a",), pins=PINS),
    "apt": AptSource("a"),
    "pinned apt": AptSource("a", "1", HASH, distro="debian13", patched=False, pins=PINS[:1]),
    "conda": Conda(("b", "a=1")),
    "pinned conda": Conda(("a",), pins=PINS),
    "os packages": OsPackages(("bc", "less")),
}
# For each source: its `asks` value in a lock file or bundle, and the hash of its cache key.
KEYS = {
    "url": ("the file it's/a-1.tar.gz?5d5a2f99dc82", "ae3dd72c3bffa871"),
    "url with a hash": ("the file a-1.tar.gz", "0a36dc711822de08"),
    "git": ("git: team/a at v1", "a284d1473b940072"),
    "pypi": ("PyPI: the source of a 1", "891fc483e7931a5f"),
    "pypi with a hash": ("PyPI: the wheel of a 1", "c6d694e9fd1b3f66"),
    "wheels": ("wheels: a by URL, b>=2", "7058cf47baccdba7"),
    "pinned wheels": ("wheels: a", "fd348517d47c47e5"),
    "apt": ("apt source: a", "748c550c4c695082"),
    "pinned apt": ("apt source: a 1 of debian13, the tarball alone", "d115837a4d88ed94"),
    "conda": ("conda-forge: a=1, b", "ee01356c66165a49"),
    "pinned conda": ("conda-forge: a", "2105c7d773df678f"),
    "os packages": ("OS packages: bc, less", "23ac944a01cd7d60"),
}


def keys_of(project, source):
    project.image("")
    cache = Cache(Path("cache"))
    stage = Stage("a.source", "", [], image="debian:12", source=source, install_at="/usr/local/a")
    return lock_key(source), cache.partial_download(Fetcher(project.plan().system, cache).cache_key(stage)).name[:16]


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_keeps_its_lock_key_and_its_cache_key(project, name):
    assert keys_of(project, SOURCES[name]) == KEYS[name]


def test_a_tree_keeps_its_digest(project):
    project.write("folder/file", "text")
    project.write("program", "", executable=True)
    (project.root / "link").symlink_to("folder/file")
    assert digest_of(contents_of(project.root)) == "7860c901cd479c22ad839f8399fb8f950a3b809e59b57ee241cf598a87798f93"


def test_sources_keep_their_names_in_lock_files_and_bundles(project):
    plan = project.plan("mpi-cuda")
    stages = ImageBuild.from_plan(plan, "docker", offline=True).rendering.stages
    downloaded = {lock_name(stage.name) for stage in stages if stage.source and lock_key(stage.source)}
    assert lockable_sources(plan).keys() == {"cuda", "hwloc", "ucx", "openmpi", "nccl", "mpi4py", "mpi4py.wheels"}
    assert downloaded - lockable_sources(plan).keys() == {"base.packages", "runtime.packages"}


def test_the_toolchain_needs_only_packages_that_existing_bundles_contain():
    bundled = (
        "bzip2 ccache dpkg-dev file findutils g++ gcc gzip libc6-dev make patch perl pkg-config tar unzip xz-utils"
    )
    assert sorted(toolchain_packages(DISTROS["debian12"])) == bundled.split()


def test_a_tree_cached_by_the_first_release_is_reused(project, tmp_path):
    """That release wrote stamps in a different format, and did not hard-link files."""
    tree = tmp_path / "cache/trees/7860c901cd479c22ad839f8399fb8f950a3b809e59b57ee241cf598a87798f93"
    project.write(tree / "source/folder/file", "text")
    project.write(tree / "source/program", "", executable=True)
    (tree / "source/link").symlink_to("folder/file")
    project.write(tree / "stamp", bytes(32))
    assert Cache.locate().tree(tree.name) == tree
