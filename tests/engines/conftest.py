import json

import pytest


@pytest.fixture(scope="session")
def small_image(site, tmp_path_factory):
    """An image with one check, for the real Docker daemon."""
    file = tmp_path_factory.mktemp("small") / "small.toml"
    file.write_text('base = "debian:12"\nchecks = [{ name = "echo", run = "echo hello", expect = "hello" }]')
    return site.hpcbuild_image(file)


@pytest.fixture
def client_config(docker, project, monkeypatch):
    """Switch to an empty DOCKER_CONFIG that still has buildx. Return a function that writes its config.json."""
    plugins = json.loads(docker("info", "--format={{json .ClientInfo.Plugins}}"))
    directory = project.root.parent / "docker-config"
    (directory / "cli-plugins").mkdir(parents=True)
    (directory / "cli-plugins/docker-buildx").symlink_to(next(p["Path"] for p in plugins if p["Name"] == "buildx"))
    monkeypatch.setenv("DOCKER_CONFIG", str(directory))
    return lambda **settings: (directory / "config.json").write_text(json.dumps(settings))
