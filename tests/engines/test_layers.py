"""Exports single layers from the real engines."""

import secrets
import shlex
import shutil

import pytest

from hpcbuild.audit.reading.inputs import read_image
from hpcbuild.engines.docker import Docker
from hpcbuild.engines.podman import Podman
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import BuildError
from tests.support.archives import tar
from tests.support.daemons import daemon_proxy, http_error
from tests.support.layers import contents, image_archive, large_layer, small_layer

PLATFORM = "linux/amd64"


@pytest.fixture
def classic(docker):
    if (engine := Docker.connect()).has_containerd_store:
        pytest.skip("this daemon does not have the classic image store")
    return engine


@pytest.fixture
def containerd(docker, second, project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", second["DOCKER_HOST"])
    docker.derive("scratch", "LABEL leaves=a-build-record", project.root)
    return Docker.connect()


@pytest.fixture
def podman(fleet, project):
    project.program("podman", f'exec {shlex.join(fleet.own.argv("podman"))} "$@"')
    return Podman.connect()


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "layer-cache")


@pytest.fixture
def load(docker, project):
    def load(engine, *layers):
        engine.load(project.write("image.tar", image_archive(layers)), tag := docker.new_tag())
        return tag

    return load


@pytest.fixture
def full_exports(monkeypatch):
    images = []
    for kind in (Docker, Podman):
        monkeypatch.setattr(kind, "save", lambda self, image, save=kind.save: images.append(image) or save(self, image))
    return images


def check_only_changed_layers_are_exported(engine, load, cache, full_exports):
    base, top = large_layer(secrets.token_hex()), tar({"opt/hidden/.wh.z.so": b""})
    read_image(engine, load(engine, base, small_layer("old"), top), PLATFORM, cache)
    changed = load(engine, base, small_layer("new"), top, tar({"new": b"1"}), small_layer("new"))
    result = contents(read_image(engine, changed, PLATFORM, cache))
    assert len(full_exports) == 1
    assert result == contents(read_image(engine, changed, PLATFORM))

    full_exports.clear()
    mostly_new = load(engine, base, large_layer(secrets.token_hex()))
    result = contents(read_image(engine, mostly_new, PLATFORM, cache))
    assert len(full_exports) == 1
    assert result == contents(read_image(engine, mostly_new, PLATFORM))


def test_classic_store_exports_only_the_changed_layers(classic, load, cache, full_exports):
    check_only_changed_layers_are_exported(classic, load, cache, full_exports)


@pytest.mark.full
def test_containerd_store_exports_only_the_changed_layers(containerd, load, cache, full_exports):
    check_only_changed_layers_are_exported(containerd, load, cache, full_exports)


@pytest.mark.full
def test_podman_exports_only_the_changed_layers(podman, load, cache, full_exports):
    check_only_changed_layers_are_exported(podman, load, cache, full_exports)


def test_rebuild_and_audit_move_few_bytes_out_of_the_daemon(project, docker, classic, monkeypatch):
    project.image('files = { "/etc/app.conf" = "app.conf" }')
    project.write("images/app.conf", "old")
    project.build()
    project.write("images/app.conf", secrets.token_hex())
    sizes = []
    with monkeypatch.context() as patch, daemon_proxy(on_response=lambda data: sizes.append(len(data))) as port:
        patch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        tag = project.build().tag
        report = project.run("audit", tag, "--json").json
    assert sum(sizes) < 2e6
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root.parent / "empty-cache"))
    assert project.run("audit", tag, "--json").json == report
    assert not docker("ps", "--all", "--quiet", f"--filter=ancestor={tag}")


def test_daemon_that_refuses_the_mounts_exports_the_whole_image(classic, load, cache, full_exports, monkeypatch):
    read_image(classic, load(classic, base := large_layer(0)), PLATFORM, cache)
    changed, refusal = load(classic, base, small_layer("new")), http_error(403, "authorization denied by plugin")
    with daemon_proxy(on_request=lambda data: refusal if b"/containers/create" in data else None) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        result = contents(read_image(Docker.connect(), changed, PLATFORM, cache))
        assert len(full_exports) == 2
        assert result == contents(read_image(Docker.connect(), changed, PLATFORM))


@pytest.mark.full
def test_old_buildx_exports_the_whole_image_but_an_interrupted_one_does_not(
    containerd, project, load, cache, full_exports
):
    read_image(containerd, load(containerd, base := large_layer(0)), PLATFORM, cache)
    changed, client = load(containerd, base, small_layer("new")), shlex.quote(shutil.which("docker"))
    project.program("docker", f'[ "$2" != history ] || kill $$; exec {client} "$@"')
    with pytest.raises(BuildError, match="interrupted"):
        read_image(containerd, changed, PLATFORM, cache)
    project.program("docker", f'[ "$2" != history ] || exit 125; exec {client} "$@"')
    result = contents(read_image(containerd, changed, PLATFORM, cache))
    assert len(full_exports) == 2
    assert result == contents(read_image(containerd, changed, PLATFORM))
