"""The checks of `make verify-upstream`, against servers on loopback."""

import bz2
import json

import pytest

from hpcbuild.lock.lockfile import LockedSource, format_lock_file
from hpcbuild.model.sources import Pin
from hpcbuild.plan.pins import empty_lock, lockable_sources
from hpcbuild.plan.python import UV_VERSION
from hpcbuild.sources.handler import Resolution
from tests.support.archives import tar
from tests.support.fetch import fetch_app, url_source
from tests.support.servers import serve_python_package, sha256, tarball, web_server

ARCHIVE = tarball({"Makefile": "all:"})
WRONG = sha256(b"another file")
CONDA_INDEX = {"name": "greeting", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch", "depends": []}
CONDA_PACKAGE = bz2.compress(tar({"info/index.json": json.dumps(CONDA_INDEX).encode(), "info/files": b""}))


@pytest.fixture
def installer(web, monkeypatch):
    """A stand-in for the wheel of uv, which every image with Python packages downloads."""
    monkeypatch.setattr("hpcbuild.plan.python._UV_WHEELS", {"x86_64": ("any", sha256(b"uv"))})
    serve_python_package(web, "uv", {f"uv-{UV_VERSION}-py3-none-any.whl": b"uv"})


def write_image(project, name="app", preamble="", **sources):
    tables = [f'[components.{key}]\nbuild = "make"\nsource = {source}\n' for key, source in sources.items()]
    project.image(f"{preamble}\n{''.join(tables)}", name)


def git_source(url, ref, commit=None):
    return f'{{ git = "{url}", ref = "{ref}"' + (f', commit = "{commit}" }}' if commit else " }")


def write_lock(project, bases=None, **resolutions):
    plan = project.plan()
    sources = lockable_sources(plan)
    entries = {name: LockedSource.from_resolution(sources[name], found) for name, found in resolutions.items()}
    lock = empty_lock(plan).model_copy(update={"sources": entries, "bases": bases or {}})
    project.write("images/app.lock", format_lock_file(lock))


def assert_lines(lines, **expected):
    """Assert that there is one line for each part of the image `app`, and that it contains the expected text."""
    by_part = {line.rpartition("[app/")[2].removesuffix("]"): line for line in lines}
    assert (len(lines), sorted(by_part)) == (len(expected), sorted(expected)), lines
    for part, text in expected.items():
        assert text in by_part[part]


def test_everything_matches_and_a_shared_source_is_fetched_once(project, web, git, check):
    url, commit = web.serve("/a.tar.bz2", ARCHIVE), git.commit("repo", {"a": "1"}, tag="v1")
    serve_python_package(web, "mine", {"mine-1.0.tar.gz": ARCHIVE})
    sources = {
        "a": url_source(url, ARCHIVE),
        "b": git_source(git.url("repo"), "v1", commit),
        "c": git_source(git.url("repo"), commit),
        "d": f'{{ pypi = "mine==1.0", sha256 = "{sha256(ARCHIVE)}" }}',
    }
    write_image(project, **sources)
    write_image(project, "other", **sources)
    repository = git.url("repo")
    assert check("ok") == [
        url,
        f"{repository} at v1",
        f"{repository} at {commit}",
        "PyPI's mine 1.0 (source) for Python 3.11",
    ]
    assert web.requests.count("/a.tar.bz2") == 1


def test_every_problem_is_reported_in_one_run(project, web, git, check, closed_port):
    first = git.commit("repo", {"a": "1"}, tag="v1")
    second = git.commit("repo", {"a": "2"}, tag="v1")
    git.commit("child", {"a": "1"})
    git.commit("parent", {"a": "1"}, submodule="child")
    (git.root / "child").rename(git.root / "renamed")
    serve_python_package(web, "mine", {"mine-1.0.tar.gz": ARCHIVE})
    repository, closed = git.url("repo"), f"127.0.0.1:{closed_port}"
    write_image(
        project,
        preamble='base = { image = "debian:12", runtime = "debian:12-gone" }',
        good=url_source(web.serve("/good.tar.bz2", ARCHIVE), ARCHIVE),
        tag=git_source(repository, "v2"),
        pinnedtag=git_source(repository, "v3", second),
        moved=git_source(repository, "v1", first),
        commit=git_source(repository, "1" * 40),
        submodule=git_source(git.url("parent"), "main"),
        url=url_source(f"{web.url}/gone.tar.bz2", ARCHIVE),
        hash=url_source(web.serve("/a.tar.bz2", ARCHIVE), b"another file"),
        page=f'{{ url = "{web.serve("/page.tar.gz", b"<html>")}" }}',
        webdown=url_source(f"http://{closed}/a.tar.bz2", ARCHIVE),
        gitdown=git_source(f"git://{closed}/repo", "v1"),
        release='{ pypi = "mine==2.0" }',
        releasehash=f'{{ pypi = "mine==1.0", sha256 = "{WRONG}" }}',
    )
    assert_lines(
        check("FAILED"),
        base="the registry has no image debian:12-gone",
        tag="has no ref 'v2'",
        pinnedtag="couldn't find remote ref v3",
        moved=f"expected commit {first}, got {second}",
        commit=f"not our ref {'1' * 40}",
        submodule="git submodule failed",
        url="HTTP 404",
        hash=f"expected sha256 {WRONG}, got {sha256(ARCHIVE)}",
        page="an HTML page",
        webdown="Connection refused",
        gitdown="Connection refused",
        release="no source distribution of mine 2.0",
        releasehash=f"expected sha256 {WRONG}, got {sha256(ARCHIVE)}",
    )


def test_a_broken_image_file_hides_no_other_problem(project, web, check):
    write_image(project, a=url_source(f"{web.url}/gone", ARCHIVE))
    project.image("components.unknown = {}", "a-broken-one")
    broken, missing = check("FAILED")
    assert broken.startswith("the image file of a-broken-one: ")
    assert "HTTP 404" in missing


def test_what_was_found_is_printed_for_a_source_without_a_hash(project, web, git, upstream, check):
    commit = git.commit("repo", {"a": "1"}, tag="v1")
    serve_python_package(web, "mine", {"mine-1.0.tar.gz": ARCHIVE})
    web.serve("/conda/noarch/greeting-1-0.tar.bz2", CONDA_PACKAGE)
    packages = {"greeting-1-0.tar.bz2": CONDA_INDEX | {"sha256": sha256(CONDA_PACKAGE)}}
    web.serve("/conda/noarch/repodata.json", json.dumps({"packages": packages}).encode())
    web.serve("/conda/linux-64/repodata.json", b'{"packages": {}}')
    write_image(
        project,
        preamble='components.d.source = { conda = ["greeting"] }',
        a=f'{{ url = "{web.serve("/a.tar.bz2", ARCHIVE)}" }}',
        b=git_source(git.url("repo"), "v1"),
        c='{ pypi = "mine==1.0" }',
    )
    assert_lines(
        check("unpinned"),
        base=f"found {upstream.registry.digests['debian:12']}",
        a=f"found sha256 {sha256(ARCHIVE)}",
        b=f"found commit {commit}",
        c=f"found sha256 {sha256(ARCHIVE)}",
        d=f"found noarch/greeting-1-0.tar.bz2, sha256 {sha256(CONDA_PACKAGE)}",
    )


def test_the_cache_and_the_mirrors_do_not_hide_a_missing_source(project, web, git, check, monkeypatch):
    commit = git.commit("copy", {"a": "1"}, tag="v1")
    with web_server() as mirror:
        mirror.serve("/a.tar.bz2", ARCHIVE)
        mirror.serve("/pool/b.tar.bz2", ARCHIVE)
        monkeypatch.setenv("PIP_INDEX_URL", index := serve_python_package(mirror, "mine", {"mine-1.0.tar.gz": ARCHIVE}))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index)
        rewrite = f'[url "{git.url("copy")}"]\ninsteadOf = {git.url("repo")}\n'
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.write("gitconfig", rewrite)))
        project.write("hpcbuild.toml", f'[mirrors]\n"{web.url}" = "{mirror.url}"\ndebian = "{mirror.url}"')
        fallback = f"Url('{web.url}/b.tar.bz2', '{sha256(ARCHIVE)}', debian='pool/b.tar.bz2')"
        project.recipe("b", sources=f"{{'release': {fallback}}}")
        write_image(
            project,
            preamble="components.b = {}",
            a=url_source(f"{web.url}/a.tar.bz2", ARCHIVE),
            c=git_source(git.url("repo"), "v1", commit),
            d=f'{{ pypi = "mine==1.0", sha256 = "{sha256(ARCHIVE)}" }}',
        )
        fetch_app()  # a build gets all four, and they are now in its cache
        mirror.requests.clear()
        assert_lines(check("FAILED"), a="HTTP 404", b="HTTP 404", c="git fetch failed", d="no source distribution")
        assert mirror.requests == []


def test_each_pin_of_a_lock_file_is_checked(project, web, installer, check):
    serve_python_package(web, "good", {"good-1-py3-none-any.whl": b"good"})
    serve_python_package(web, "changed", {"changed-1-py3-none-any.whl": b"changed"})
    web.serve("/conda/noarch/good-1-0.conda", b"good")
    web.serve("/conda/noarch/changed-1-0.conda", b"changed")
    project.image('pip = ["good"]\ncomponents.a.source = { conda = ["good"] }')
    hashes = {"good": sha256(b"good"), "changed": WRONG, "gone": WRONG}
    wheels = [Pin(name, "1", f"{name}-1-py3-none-any.whl", value) for name, value in hashes.items()]
    packages = [Pin(name, "1", f"noarch/{name}-1-0.conda", value) for name, value in hashes.items()]
    write_lock(project, {"debian:12": f"sha256:{WRONG}"}, a=Resolution(packages), **{"pip.wheels": Resolution(wheels)})
    assert sorted(line.partition(": ")[0] for line in check("FAILED")) == [
        "PyPI's changed 1 (wheel) for Python 3.11",
        "PyPI's gone 1 (wheel) for Python 3.11",
        "conda-forge's noarch/changed-1-0.conda",
        "conda-forge's noarch/gone-1-0.conda",
        f"the image debian@sha256:{WRONG}",
    ]


def test_a_locked_branch_may_move_but_a_locked_tag_may_not(project, git, check):
    locked = git.commit("repo", {"a": "1"}, tag="v1")
    git.commit("repo", {"a": "2"}, tag="v1")
    write_image(project, branch=git_source(git.url("repo"), "main"), tag=git_source(git.url("repo"), "v1"))
    write_lock(project, branch=Resolution(commit=locked), tag=Resolution(commit=locked))
    assert_lines(check("FAILED"), tag=f"expected commit {locked}")


@pytest.mark.parametrize(("requirement", "status"), [("mine>=1", "unpinned"), ("mine>=2", "FAILED")])
def test_a_requirement_needs_a_file_for_the_images_python(project, web, installer, check, requirement, status):
    wheel = "mine-1-cp311-cp311-manylinux2014_x86_64.whl"
    files = {wheel: b"for 3.11", "mine-2-cp312-cp312-manylinux2014_x86_64.whl": b"for 3.12"}
    serve_python_package(web, "mine", files)
    project.image(f'pip = ["{requirement}"]')
    expected = f"found {wheel}, sha256 {sha256(files[wheel])}" if status == "unpinned" else "no matching file"
    assert_lines([line for line in check(status) if "mine" in line], **{"pip.wheels": expected})


def test_a_recipes_requirements_are_checked(project, installer, check):
    project.recipe("framework", pip='["gone"]')
    project.image("components.framework = {}")
    assert_lines(check("FAILED"), **{"framework.pip": "the requirement gone for Python 3.11"})


def test_the_output_says_what_was_not_checked_and_why(project, web, installer, check):
    serve_python_package(web, "mine", {"mine-1-py3-none-any.whl": b"mine"})
    project.recipe("online", network="True")
    project.recipe("included", sources="{'base': FromBase()}")
    project.image('pip = ["mine"]\ncomponents = { online = {}, included = {} }')
    assert_lines(
        check("not checked"),
        packages="OS packages: the base image's package manager resolves them",
        online="downloads of build steps: the component's own build files choose them",
        included="components of base images: only a build looks inside",
        **{"pip.wheels": "dependencies of pip requirements without a lock file: a build resolves them"},
    )
