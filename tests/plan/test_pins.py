"""What a lock holds still, and when it is stale. None of this needs an engine."""

import tomllib

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from hpcbuild.lock.lockfile import read_lock
from tests.support.workspace import CHECKOUT

HASH, COMMIT, DIGEST = "a" * 64, "b" * 40, "sha256:" + "c" * 64
IMAGE = """base = "mirror.example.com/library/debian:12"
[components]
one = { build = "make", source = { url = "https://files.example.com/one.tgz" } }
two = { build = "make", source = { git = "https://git.example.com/team/two.git", ref = "main" } }
"""
LOCK = f"""schema = 1
distro = "debian12"
platform = "linux/amd64"
bases."debian:12" = "{DIGEST}"
[sources]
one = {{ asks = "the file one.tgz", files = [{{ name = "file", file = "one.tgz", sha256 = "{HASH}" }}] }}
two = {{ asks = "git: team/two at main", commit = "{COMMIT}" }}
"""


@pytest.fixture
def locked(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    project.image(IMAGE)
    project.write("images/app.lock", LOCK)
    return project


def pins_in(outcome):
    return [pin for pin in (HASH, COMMIT, DIGEST) if pin in outcome.out]


def test_it_holds_behind_any_mirror(locked):
    locked.image(IMAGE.replace("example.com", "example.org").replace("library/", "hub/"))
    locked.run("lock", "app", "--check")
    rendered = locked.run("render", "app")
    assert (pins_in(rendered), rendered.err) == ([HASH, COMMIT, DIGEST], "")


@pytest.mark.parametrize(
    ("change", "reason", "holding"),
    [
        ('components.one.source.url="https://files.example.com/new.tgz"', "one has changed", [COMMIT, DIGEST]),
        (f'components.one.source.sha256="{"d" * 64}"', "one has changed", [COMMIT, DIGEST]),
        ('components.two.source.ref="v2"', "two has changed", [HASH, DIGEST]),
        ("components.two=false", "two is no longer used", [HASH, DIGEST]),
        ('pip=["six"]', "pip.wheels is new", [HASH, COMMIT, DIGEST]),
        ('packages=["less"]', "the OS packages have changed (less)", [HASH, COMMIT, DIGEST]),
        ('base.image="debian:12-slim"', "the base has changed", [HASH, COMMIT]),
        ('base.image="debian:13"', "it is for debian12 on linux/amd64, not debian13 on linux/amd64", []),
    ],
)
def test_a_change_makes_it_stale_and_leaves_the_other_pins(locked, change, reason, holding):
    assert reason in locked.run("lock", "app", "--check", "--json", "--set", change, code=1).json["stale"]
    assert reason in locked.run("build", "app", "--locked", "--set", change, code=1).err
    rendered = locked.run("render", "app", "--set", change)
    assert (pins_in(rendered), reason in rendered.err) == (holding, True)


def test_an_image_follows_the_lock_of_what_it_extends_until_it_has_its_own(locked):
    locked.image('extends = "app"\npackages = ["less"]', "child")
    assert pins_in(locked.run("render", "child")) == [HASH, COMMIT, DIGEST]
    assert "child has no lock" in locked.run("build", "child", "--locked", code=1).err


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (LOCK.replace("schema = 1", "schema = 2"), "Upgrade hpcbuild"),
        (f"<<<<<<< HEAD\n{LOCK}", "Restore it from version control"),
        (LOCK.replace(COMMIT, "main; id"), "Restore it from version control"),
        (LOCK.replace('file = "one.tgz"', 'file = "../../one.tgz"'), "Restore it from version control"),
    ],
)
def test_a_lock_that_cannot_be_read_is_refused_and_kept(locked, text, remedy):
    path = locked.write("images/app.lock", text)
    assert remedy in locked.refused("lock", "app")
    assert path.read_text() == text


def test_an_unknown_pin_is_refused(locked):
    assert "Did you mean 'two'?" in locked.refused("lock", "app", "--update", "twoo")


@pytest.mark.parametrize("image", ["mpi-cuda", "mpi-cuda-prebuilt", "hugectr-cache", "hugectr-sok"])
def test_a_shipped_lock_is_current_and_gives_a_whole_sbom(project, image):
    project.run("lock", image, "--check")
    path = CHECKOUT / f"images/{image}.lock"
    assert read_lock(path).text() == path.read_text()
    assert "://" not in path.read_text()

    bill = project.run("sbom", image, "--sm", "70,80")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(bill.out) is None
    listed = {component["name"]: component for component in bill.json["components"]}
    assert listed.keys() == project.plan(image).components.keys()
    assert {"name": "hpcbuild:sm", "value": "70,80"} in listed["probe"]["properties"]
    assert listed["ucx"]["licenses"] == [{"license": {"id": "BSD-3-Clause"}}]
    sources = tomllib.loads(path.read_text())["sources"]
    assert all(file["sha256"] in bill.out for source in sources.values() for file in source["files"])


def test_two_bases_whose_names_end_alike_have_a_pin_each(locked):
    other = "sha256:" + "e" * 64
    locked.write("images/app.lock", LOCK.replace("[sources]", f'bases."debian:12 (runtime)" = "{other}"\n[sources]'))
    rendered = locked.run("render", "app", "--set", 'base.runtime="example.com/slim/debian:12"').out
    assert f"/library/debian@{DIGEST} AS base.toolchain" in rendered
    assert f"/slim/debian@{other} AS runtime" in rendered
