"""`make verify-upstream` as a whole, with a real registry and a real engine on this machine."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from hpcbuild.engines.registry import Registry
from tests.support.fetch import url_source
from tests.support.samples import origin_project
from tests.support.servers import sha256, tarball
from tests.support.workspace import CHECKOUT

ARCHIVE = tarball(origin_project("upstream"))


@pytest.fixture
def make(project, loopback_only, monkeypatch):
    """Run the target in a copy of the checkout, whose only images are those that the test writes."""
    for name in ("hpcbuild", "recipes", "tools"):
        shutil.copytree(CHECKOUT / name, project.root / name)
    shutil.copy(CHECKOUT / "Makefile", project.root)
    for name in ("MAKEFLAGS", "MAKELEVEL"):  # under `make test`, it would otherwise behave as a sub-make
        monkeypatch.delenv(name, raising=False)

    def run(*variables):
        argv = ["make", "--old-file=.venv/installed", f"BIN={sys.prefix}/bin", "verify-upstream", *variables]
        return subprocess.run(argv, capture_output=True, text=True)

    return run


def push_base(project, docker, team, parent, apt_sources=""):
    """Push a base image whose apt has only these sources, and return its name."""
    name, context = f"{team}/debian:12", project.write("context/sources.list", apt_sources).parent
    steps = "RUN rm -f /etc/apt/sources.list.d/*\nCOPY sources.list /etc/apt/"
    docker("tag", docker.derive(parent, steps, context), name)
    docker("push", name)
    return name


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (["IMAGES=app apq"], "unknown image 'apq' in IMAGES\nDid you mean 'app'?"),
        (["IMAGES=--push"], "unknown image '--push'"),
        (["IMAGES=app", "SM=eighty"], "eighty"),
    ],
)
def test_a_mistake_is_rejected_before_any_request(project, web, make, variables, message):
    project.image(f'base = "127.0.0.1:{web.server_port}/debian:12"')
    result = make(*variables)
    assert (result.returncode, result.stdout, web.requests) == (2, "", [])
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_images_from_the_environment_stay_text(project, make, monkeypatch):
    monkeypatch.setenv("IMAGES", text := '$(shell>made)";`>made`$(>made)')
    assert f"unknown image '{text}'" in make().stderr
    assert not (project.root / "made").exists()


def test_named_images_are_built_only_after_all_checks_pass(project, docker, registry, team, web, make):
    base = push_base(project, docker, team, registry.compilers)
    for name in ("app", "other"):
        source = url_source(f"{web.url}/{name}.tar.bz2", ARCHIVE)
        project.image(f'base = "{base}"\ncomponents.a = {{ build = "make", source = {source} }}', name)
    web.serve("/app.tar.bz2", ARCHIVE)

    failed = make("IMAGES=app")
    assert failed.returncode
    assert "1 failed, 1 not checked\nNot building app, because a check failed.\n" in failed.stdout
    assert not docker.has(f"{team}/app")

    web.serve("/other.tar.bz2", ARCHIVE)
    passed = make("IMAGES=app", "SM=80")
    docker.adopt(passed.stderr)
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert "3 passed, 0 failed, 1 not checked\n$ hpcbuild build app --sm=80" in passed.stdout
    assert docker.sh(f"{team}/app", "cat /usr/local/a/origin") == "upstream\n"
    assert not docker.has(f"{team}/other")


def test_the_registry_is_asked_even_if_the_engine_has_the_base_image(
    project, docker, registry, team, upstream, check, closed_port
):
    local, unreachable = f"{team}/debian:12", f"127.0.0.1:{closed_port}/debian:12"
    docker("tag", registry.base, local)
    project.image(f'base = {{ image = "{local}", runtime = "{registry.base}-gone" }}')
    project.image(f'base = {{ image = "{registry.base}", runtime = "{unreachable}" }}', "other")
    devel, runtime, server = check("FAILED", replace(upstream, registry=Registry("buildx")))
    assert f"the registry has no image {local} [app/base]" in devel
    assert f"the registry has no image {registry.base}-gone [app/base]" in runtime
    assert f"cannot look up {unreachable}" in server
    assert "connection refused" in server


def test_a_builders_registry_mirror_does_not_hide_a_missing_base(
    project, docker, registry, upstream, check, monkeypatch, tmp_path, closed_port
):
    host, client = f"127.0.0.1:{closed_port}", Registry("buildx")
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path / "buildx"))
    settings = project.write("buildkitd.toml", f'[registry."{host}"]\nmirrors = ["{registry.host}"]\n')
    docker("buildx", "create", "--use", "--driver=docker-container", f"--config={settings}")  # it is never started
    assert client.digest(f"{host}/debian:12") == registry.digest(registry.base)
    project.image(f'base = "{host}/debian:12"')
    [failure] = check("FAILED", replace(upstream, registry=client))
    assert "connection refused" in failure


def test_a_source_package_is_fetched_with_the_apt_of_the_base_image(project, docker, team, web, upstream, check):
    files = {"mine_1.orig.tar.bz2": ARCHIVE, "mine_1-1.dsc": b"Version: 1-1\n"}
    for name, content in files.items():
        web.serve(f"/debian/pool/{name}", content)
    checksums = "".join(f" {sha256(content)} {len(content)} {name}\n" for name, content in files.items())
    index = f"Package: mine\nBinary: mine\nVersion: 1-1\nDirectory: pool\nChecksums-Sha256:\n{checksums}"
    web.serve("/debian/flat/Sources", index.encode())
    web.serve("/debian/flat/Packages", b"")
    base = push_base(project, docker, team, docker.base, f"deb [trusted=yes] {web.url}/debian flat/\n")
    upstream = replace(upstream, registry=Registry("buildx"))

    def component(name, source):
        return f'components.{name} = {{ version = "1", build = "make", source = {{ apt-source = {source} }} }}\n'

    project.image(f'base = "{base}"\n' + component("a", '"mine"'))
    assert f"mine_1.orig.tar.bz2, sha256 {sha256(ARCHIVE)} [app/a]" in check("unpinned", upstream)[-1]

    components = {"a": f'"mine", sha256 = "{sha256(ARCHIVE)}"', "b": f'"mine", sha256 = "{"0" * 64}"', "c": '"gone"'}
    project.image(f'base = "{base}"\n' + "".join(component(*item) for item in components.items()))
    wrong, missing = check("FAILED", upstream)
    assert f"expected sha256 {'0' * 64}, got {sha256(ARCHIVE)} [app/b]" in wrong
    assert "Unable to find a source package for gone [app/c]" in missing
