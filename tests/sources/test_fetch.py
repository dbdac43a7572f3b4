import os
import time

import pytest

from hpcbuild.errors import StepFailed
from hpcbuild.render.text import render
from hpcbuild.sources import download
from hpcbuild.sources.cache import Cache, walk
from hpcbuild.sources.fetch import Fetcher
from hpcbuild.spec.project import Project
from tests.support.servers import sha256

GOOD = b"the release"


def fetch(project, source):
    project.image(f'[components.a]\nbuild = "make"\nsource = {source}')
    plan = project.plan()
    fetcher = Fetcher(plan, Cache.locate(), Project.find(project.root).settings.mirrors, None, lambda note: None)
    return fetcher.fetch_all(render(plan).stages)["a.source"] / "source"


def by_url(url):
    return f'{{ url = "{url}", sha256 = "{sha256(GOOD)}" }}'


def cached_files():
    return [path for path in Cache.locate().root.rglob("*") if path.is_file()]


def test_a_download_is_fetched_once_whatever_its_address(project, web):
    assert (fetch(project, by_url(web.serve("/a.tgz", GOOD))) / "a.tgz").read_bytes() == GOOD
    assert (fetch(project, by_url(f"{web.url}/moved/a.tgz")) / "a.tgz").read_bytes() == GOOD
    assert web.requests == ["/a.tgz"]


def test_a_damaged_copy_is_fetched_again(project, web):
    source = by_url(web.serve("/a.tgz", GOOD))
    (fetch(project, source) / "a.tgz").write_bytes(b"rot")
    assert (fetch(project, source) / "a.tgz").read_bytes() == GOOD


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (403, "answered 403"),
        (b"a login page", f"sha256 {sha256(b'a login page')}, not {sha256(GOOD)}"),
        (lambda request: time.sleep(1), "sent nothing"),
    ],
)
def test_a_bad_answer_is_named_stays_out_of_the_cache_and_yields_to_a_mirror(project, web, monkeypatch, answer, words):
    monkeypatch.setattr(download, "TIMEOUT", 0.3)
    url = web.serve("/up/a.tgz", answer)
    with pytest.raises(StepFailed) as error:
        fetch(project, by_url(url))
    assert f"a: cannot fetch {url}" in str(error.value)
    assert words in str(error.value)
    assert cached_files() == []
    web.serve("/mirror/a.tgz", GOOD)
    project.write("hpcbuild.toml", f'[mirrors]\n"{web.url}/up/" = ["{web.url}/gone/", "{web.url}/mirror/"]')
    assert (fetch(project, by_url(url)) / "a.tgz").read_bytes() == GOOD


def test_debians_identical_copy_is_the_last_place_to_try(project, web):
    source = f"Url('{web.url}/gone.tgz', '{sha256(GOOD)}', debian='pool/a.orig.tar.gz')"
    project.recipe("a", sources=f"{{'release': {source}}}")
    project.image("components.a = {}")
    web.serve("/debian/pool/a.orig.tar.gz", GOOD)
    plan = project.plan()
    fetcher = Fetcher(plan, Cache.locate(), {"debian": [f"{web.url}/debian/"]}, None, lambda note: None)
    assert (fetcher.fetch_all(render(plan).stages)["a.source"] / "source/gone.tgz").read_bytes() == GOOD
    assert web.requests == ["/gone.tgz", "/debian/pool/a.orig.tar.gz"]


def test_git_brings_submodules_and_no_history(project, git):
    git.commit("inner", {"inner.h": "1"})
    git.commit("outer", {"main.c": "1"}, tag="v1", submodule="inner")
    git.commit("outer", {"main.c": "2"})
    tree = fetch(project, f'{{ git = "{git.url("outer")}", ref = "v1" }}')
    assert [str(path) for path in walk(tree)] == [".gitmodules", "inner", "inner/inner.h", "main.c"]
    assert (tree / "main.c").read_text() == "1"


def test_a_branch_is_followed_and_a_pinned_tag_may_not_move(project, git):
    first = git.commit("repo", {"a": "1"}, tag="v1")
    branch = f'{{ git = "{git.url("repo")}", ref = "main" }}'
    second = git.commit("repo", {"a": "2"}, tag="v1")
    with pytest.raises(StepFailed, match=f"'v1' is now commit {second}, not {first}"):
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
