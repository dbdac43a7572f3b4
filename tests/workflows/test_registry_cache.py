"""The registry cache: what Docker is asked for, and what a real registry and real daemons make of it."""

import hashlib
import json
import os
import subprocess
import tempfile
import urllib.request

import pytest

from hpcbuild.engines.buildx import BuildxBuilder
from hpcbuild.engines.docker import Docker
from hpcbuild.engines.events import BuildEnded, BuildRequest, CacheExportFailed
from hpcbuild.model.stages import Copy
from hpcbuild.render.rendering import render
from tests.support.daemons import CONTAINERD_STORE, empty_daemon
from tests.support.registry import DOCKERS_FORMAT, compiled, hello
from tests.support.workspace import SHIPPED_IMAGES

OWN, SHARED = "registry.invalid/cache:app-sm70", "registry.invalid/cache:app"
EXPORT = {"digest": "sha256:1", "name": "exporting cache to registry", "started": "2026-01-01"}
REFUSAL = json.dumps({"vertexes": [EXPORT | {"error": "400"}]})
EXPORT_WARNING = "warning: cannot export the cache to the registry"


def steps_without_layers(repository, tag):
    """The records of a cache that BuildKit would match, and then have to run again."""
    host, _, name = repository.partition("/")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.addheaders = [("Accept", "application/vnd.oci.image.manifest.v1+json")]

    def get(path):
        with direct.open(f"http://{host}/v2/{name}/{path}") as answer:
            return json.load(answer)

    records = get(f"blobs/{get(f'manifests/{tag}')['config']['digest']}")["records"]
    return [record for record in records if record.get("inputs") and not record.get("layers")]


@pytest.fixture(params=["own builder", "other builder"])
def build(request, project, tmp_path):
    """Builds with a stand-in docker, and returns the events and the commands that build or tag."""

    def run(on_build="true", on_tag="true"):
        script = f"""
            case "$*" in
              *--help) echo --prefer-index ;;
              *'imagetools inspect'*) printf manifest ;;
              *'imagetools create'*) echo "$*" >>{tmp_path}/calls; {on_tag} ;;
              *) echo "$*" >>{tmp_path}/calls; {on_build} ;;
            esac
        """
        project.program("docker", script)
        builder = Docker({}) if request.param == "own builder" else BuildxBuilder("other", Docker({}), tmp_path, ())
        events = [*builder.build(BuildRequest(text="", target="runtime", platform="linux/amd64", caches=[OWN, SHARED]))]
        return events, [line.split() for line in (tmp_path / "calls").read_text().splitlines()]

    return run


def test_both_caches_are_imported_and_only_one_is_exported(build):
    _, (command, *_) = build()
    flags = [word.split(",")[:2] for word in command if word.startswith("--cache-")]
    assert flags == [
        ["--cache-from=type=registry", f"ref={OWN}"],
        ["--cache-from=type=registry", f"ref={SHARED}"],
        ["--cache-to=type=registry", f"ref={OWN}"],
    ]


def test_the_shared_cache_is_a_tag_of_the_exported_one(build):
    events, commands = build()
    assert events == [BuildEnded(True, "")]
    assert commands[-1][-2:] == [
        f"--tag={SHARED}",
        f"registry.invalid/cache@sha256:{hashlib.sha256(b'manifest').hexdigest()}",
    ]


@pytest.mark.parametrize("on_build", ["exit 1", f"echo '{REFUSAL}'"], ids=["failed build", "refused export"])
def test_the_shared_cache_stays_when_nothing_was_exported(build, on_build):
    assert len(build(on_build)[1]) == 1


def test_a_refused_tag_does_not_fail_the_build(build):
    (unsaved, ended), _ = build(on_tag="echo denied >&2; exit 1")
    assert isinstance(unsaved, CacheExportFailed)
    assert "denied" in unsaved.cause
    assert ended.ok


@pytest.mark.parametrize("stage", ["runtime", "devel"])
@pytest.mark.parametrize("image", SHIPPED_IMAGES)
def test_no_folder_is_linked_twice_on_the_way_to_the_image(project, image, stage):
    """Two `COPY --link` of equal files have one cache key. If one is an ancestor of the other, the keys form a cycle,
    and BuildKit breaks it by exporting the steps before it without their layers."""
    stages = render(project.plan(image, 'pip=["six"]'), stage=stage).required_stages
    linked = [step.target for each in stages for step in each.steps if isinstance(step, Copy) and not step.merge]
    assert "/usr/local/pip" in linked
    assert len(linked) == len(set(linked))


@pytest.mark.full("registry")
def test_an_empty_engine_builds_from_the_registry_cache(project, docker, registry, team, second, monkeypatch, tmp_path):
    hello(project, registry)
    argv = ["build", "app", "--cache", f"{team}/cache", "--set", 'pip=["six"]', "--json", *docker.network]

    def build_on(env, *flags):
        with monkeypatch.context() as patch:
            for name, value in (env | {"HPCBUILD_CACHE": tempfile.mkdtemp(dir=tmp_path)}).items():
                patch.setenv(name, value)
            outcome = project.run(*argv, *flags)
        assert EXPORT_WARNING not in outcome.err
        return outcome.json["images"][0]

    assert compiled(build_on(second, "--push")) >= {"hello", "pip"}
    assert registry.manifest(f"{team}/app:latest")["Content-Type"] == DOCKERS_FORMAT
    assert registry.digest(f"{team}/cache:app") == registry.digest(f"{team}/cache:app-latest")
    assert steps_without_layers(f"{team}/cache", "app") == []
    with empty_daemon(tmp_path / "third", CONTAINERD_STORE) as third:
        image = build_on(third)
        subprocess.run(["docker", "buildx", "prune", "--all", "--force"], env=os.environ | third, check=True)
        new_variant = build_on(third, "--stage=devel")
    assert [check["status"] for check in image["checks"]] == ["passed"]
    assert compiled(image) == set()
    assert compiled(new_variant) <= {"devel"}


@pytest.mark.full("registry")
def test_a_refused_cache_is_a_warning(project, docker, registry, second, web, monkeypatch):
    for name, value in second.items():
        monkeypatch.setenv(name, value)
    project.image(f'base = "{registry.base}"')
    no_registry = web.url.removeprefix("http://")
    outcome = project.run("build", "app", "--cache", f"{no_registry}/cache", *docker.network)
    assert (outcome.out, outcome.err.count(EXPORT_WARNING)) == ("app:latest\n", 1)
