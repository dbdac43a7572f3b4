"""Tests fetching URL, git and path sources into the cache."""

import os

import pytest

from hpcbuild.model.stages import PINS_FILE
from hpcbuild.render.rendering import render
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.fetch import Fetcher, FetchOptions
from hpcbuild.sources.trees import walk
from hpcbuild.util.errors import BuildError
from tests.support.fetch import fetch, url_source
from tests.support.servers import sha256

CONTENT = b"the release"


def test_a_pinned_file_is_fetched_once_even_if_its_url_changes(project, web):
    assert (fetch(project, url_source(web.serve("/a.tgz", CONTENT), CONTENT)) / "a.tgz").read_bytes() == CONTENT
    assert (fetch(project, url_source(f"{web.url}/moved/a.tgz", CONTENT)) / "a.tgz").read_bytes() == CONTENT
    assert web.requests == ["/a.tgz"]


def test_a_corrupt_cached_file_is_fetched_again(project, web):
    source = url_source(web.serve("/a.tgz", CONTENT), CONTENT)
    (fetch(project, source) / "a.tgz").write_bytes(b"corrupt")
    assert (fetch(project, source) / "a.tgz").read_bytes() == CONTENT


def test_the_debian_mirror_is_tried_last(project, web):
    source = f"Url('{web.url}/gone.tgz', '{sha256(CONTENT)}', debian='pool/a.orig.tar.gz')"
    project.recipe("a", sources=f"{{'release': {source}}}")
    project.image("components.a = {}")
    web.serve("/debian/pool/a.orig.tar.gz", CONTENT)
    plan = project.plan()
    fetcher = Fetcher(plan.system, Cache.locate(), FetchOptions({"debian": [f"{web.url}/debian/"]}))
    assert (fetcher.fetch_all(render(plan).stages)["a.source"] / "source/gone.tgz").read_bytes() == CONTENT
    assert web.requests == ["/gone.tgz", "/debian/pool/a.orig.tar.gz"]


def test_a_git_source_includes_submodules_but_no_history(project, git):
    git.commit("inner", {"inner.h": "1"})
    git.commit("outer", {"main.c": "1"}, tag="v1", submodule="inner")
    git.commit("outer", {"main.c": "2"})
    tree = fetch(project, f'{{ git = "{git.url("outer")}", ref = "v1" }}')
    assert [str(path) for path in walk(tree)] == [".gitmodules", PINS_FILE, "inner", "inner/inner.h", "main.c"]
    assert (tree / "main.c").read_text() == "1"


def test_a_branch_is_updated_but_a_moved_pinned_tag_is_an_error(project, git):
    first = git.commit("repo", {"a": "1"}, tag="v1")
    branch = f'{{ git = "{git.url("repo")}", ref = "main" }}'
    second = git.commit("repo", {"a": "2"}, tag="v1")
    message = f"checksum mismatch for {git.url('repo')} at v1: expected commit {first}, got {second}"
    with pytest.raises(BuildError, match=message):
        fetch(project, f'{{ git = "{git.url("repo")}", ref = "v1", commit = "{first}" }}')
    assert (fetch(project, branch) / "a").read_text() == "2"
    git.commit("repo", {"a": "3"})
    assert (fetch(project, branch) / "a").read_text() == "3"


def test_a_path_source_honours_ignore_files(project):
    project.write("src/main.c", "1")
    project.write("src/.gitignore", "build/\n*.o\n!keep.o\n")
    project.write("src/.dockerignore", "notes\n")
    project.write("src/keep.o", "1")
    before = fetch(project, '{ path = "../src" }')
    for ignored in (".git/HEAD", "build/out", "main.o", "notes"):
        project.write(f"src/{ignored}", "new")
    os.utime(project.root / "src/main.c", (1, 1))
    assert fetch(project, '{ path = "../src" }') == before
    assert (before / "keep.o").exists()
    project.write("src/main.c", "2")
    assert (fetch(project, '{ path = "../src" }') / "main.c").read_text() == "2"
