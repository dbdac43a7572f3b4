"""Files as a release wrote them. Every later one must open them, so they are never rewritten."""

import shutil
from pathlib import Path

from hpcbuild.sources.bundle import Bundle
from hpcbuild.sources.cache import Cache

HERE = Path(__file__).parent


def test_a_lock_of_version_1_is_followed(project):
    shutil.copytree(HERE / "version-1", project.root / "images")
    project.run("lock", "app", "--check")
    rendered = project.run("render", "app").out
    assert all(digit * 40 in rendered for digit in "1234567")


def test_a_bundle_of_version_1_opens(tmp_path):
    bundle = Bundle.open(HERE / "version-1/app.bundle")
    tree = bundle.tree(bundle.index.sources["url"].tree, Cache(tmp_path))
    bundle.unpack_base(bundle.index.bases["debian:12"], tmp_path / "base")
    assert (tree / "source/a.txt").read_text() == "a release\n"
    assert (tmp_path / "base").read_text() == "a stand-in for a base\n"
    assert bundle.lock.sources["git"].submodules == {"inner": "8" * 40}
