"""Lock files that are created from real sources and applied to real builds."""

import re
import tomllib

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.support.samples import origin_project
from tests.support.servers import sha256, tarball

pytestmark = pytest.mark.full("bundles")
PRINT_VERSIONS = (
    "cd /usr/local; cat url/origin git/origin; cut -c 1-8 debian/changelog | head -n 1; "
    "python3 -c 'import six, dateutil; print(six.__version__)'; ls conda/share/zoneinfo/UTC"
)
TOKEN = "s3cret-t0ken"


def read_lock(project):
    return tomllib.loads((project.root / "images/app.lock").read_text())


def test_lock_file_pins_every_kind_of_source(project, docker, registry, web, git, monkeypatch, tmp_path):
    inner = git.commit("inner", {"inner.h": "1"})
    commit = git.commit("repo", origin_project("git 1"), submodule="inner")
    archive = tarball(origin_project("url 1"))
    url = web.serve_with_auth("/a.tar.bz2", archive, f"Bearer {TOKEN}")
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "first"))
    flags = [*docker.network, "--secret", "id=HTTP_AUTH_TOKEN_127.0.0.1,env=TOKEN"]
    base = f"{registry.host}/moving/debian:12"
    docker("tag", registry.compilers, base)
    docker("push", base)
    project.recipe("debian", "[b.run('cp', 'debian/changelog', b.prefix)]", sources="{'apt': AptSource('hostname')}")
    project.image(
        f"""base = "{base}"
pip = ["python-dateutil==2.8.2"]
[components]
debian = {{}}
url = {{ build = "make", license = "MIT", version = "1.0", source = {{ url = "{url}" }} }}
git = {{ build = "make", source = {{ git = "{git.url("repo")}", ref = "main" }} }}
conda = {{ source = {{ conda = "tzdata" }} }}"""
    )
    assert "it does not exist" in project.run("lock", "app", "--check", code=1).err
    project.run("lock", "app", *flags)
    text, lock = (project.root / "images/app.lock").read_text(), read_lock(project)
    sources = lock["sources"]
    assert lock["bases"] == {"debian:12": registry.digest(base)}
    assert (sources["git"]["commit"], sources["git"]["submodules"]) == (commit, {"inner": inner})
    assert sources["url"]["files"][0]["sha256"] == sha256(archive)
    assert [file["name"] for file in sources["pip.wheels"]["files"]] == ["python-dateutil", "six"]
    assert [file["name"] for file in sources["conda"]["files"]] == ["tzdata"]
    assert {"gcc", "libc6", "python3-dev"} <= lock["os-packages"]["versions"].keys()
    assert not re.search(rf"://|127\.0\.0\.1|{TOKEN}", text)
    project.run("lock", "app", "--check")
    assert project.run("lock", "app", *flags, "--json").json["changed"] == []
    assert (project.root / "images/app.lock").read_text() == text

    # Update the branch and the base image, and pin an older six than the index would select.
    new_commit = git.commit("repo", origin_project("git 2"))
    docker("tag", docker.derive(registry.compilers, "RUN touch /moved", tmp_path / "project/recipes"), base)
    docker("push", base)
    docker("image", "rm", base)
    old_six = (
        '{ name = "six", version = "1.16.0", file = "six-1.16.0-py2.py3-none-any.whl", '
        'sha256 = "8abb2f1d86890a2dfb989f9a77cfcfd3e47c2a354b01111771326f8aa26e0254" }'
    )
    project.write("images/app.lock", re.sub(r'\{ name = "six".*\}', old_six, text))
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "second"))
    tag = docker.new_tag()
    built = project.run("build", "app", "--locked", "--tag", tag, *flags)
    expected = "url 1\ngit 1\nhostname\n1.16.0\nconda/share/zoneinfo/UTC\n"
    assert docker.sh(tag, f"{PRINT_VERSIONS}; test ! -e /moved") == expected
    docker("save", tag, "-o", tmp_path / "image.tar")
    logs = [path.read_bytes() for path in (tmp_path / "second/logs").rglob("*.*")]
    assert not any(
        TOKEN.encode() in data for data in [built.err.encode(), (tmp_path / "image.tar").read_bytes(), *logs]
    )

    sbom = project.run("sbom", tag)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom.out) is None
    components = {component["name"]: component for component in sbom.json["components"]}
    assert components["url"]["hashes"] == [{"alg": "SHA-256", "content": sha256(archive)}]
    assert (components["url"]["version"], components["url"]["licenses"]) == ("1.0", [{"license": {"id": "MIT"}}])
    assert components["git"]["hashes"][0]["content"] == commit
    assert components["six"]["purl"] == "pkg:pypi/six@1.16.0"
    assert components["libc6"]["version"] == lock["os-packages"]["versions"]["libc6"]

    web.serve_with_auth("/a.tar.bz2", tarball(origin_project("url 2")), f"Bearer {TOKEN}")
    assert project.run("lock", "app", "--update", "git", *flags, "--json").json["changed"] == ["git"]
    assert read_lock(project)["sources"]["git"]["commit"] == new_commit
    assert read_lock(project)["bases"] == lock["bases"]
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "third"))
    stderr = project.run("build", "app", *flags, code=4).err
    assert re.search(rf"checksum mismatch for \S+: expected sha256 {sha256(archive)}, got ", stderr), stderr


def test_package_drift_and_unpinned_inputs_are_reported(project, docker):
    project.recipe("online", "[b.run('true')]", network="True")
    project.image('packages = { build = ["bc"] }\ncomponents.online = {}')
    outcome = project.run("lock", "app", *docker.flags)
    assert "not pinned: online: its build steps have a network" in outcome.err
    assert "online: its build steps have a network" in read_lock(project)["unpinned"]
    # The engine's cache may have older OS packages than the mirror.
    assert project.build("--locked", "--no-cache", "--json").json["images"][0]["drift"] == []

    text, version = (project.root / "images/app.lock").read_text(), read_lock(project)["os-packages"]["versions"]["bc"]
    project.write("images/app.lock", text.replace(f'bc = "{version}"', 'bc = "0.1"'))
    assert f"OS package versions differ from the lock file: bc 0.1 -> {version}" in project.build().err
    rejected = project.build("--locked", code=1)
    assert not docker.has(rejected.tag)
    assert "lock --update os-packages" in rejected.err
    assert "cannot build online offline" in project.rejected("build", "app", "--offline")
    project.run("lock", "app", "--update", "os-packages", *docker.flags)
    assert (project.root / "images/app.lock").read_text() == text
