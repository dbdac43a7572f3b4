"""Uses the `crate` source kind. test_kinds.py runs this file against a copy of hpcbuild that includes the kind."""

import tomllib

import pytest

from tests.support.fetch import fetch_app
from tests.support.servers import sha256, tarball

ARCHIVE = tarball({"Makefile": "all:\n"})


@pytest.fixture
def crate_url(project, web):
    source = f'{{ crate = "greet", registry = "{web.url}" }}'
    project.image(f'[components.a]\nversion = "1.0"\nbuild = "make"\nsource = {source}')
    return web.serve("/greet/1.0/download", ARCHIVE)


@pytest.mark.parametrize("format", ["docker", "singularity"])
def test_the_source_is_rendered(project, crate_url, format):
    outcome = project.run("render", "app", "--format", format)
    assert crate_url in outcome.out
    assert "unpack tar /hpcbuild/in/crate.tar.gz" in outcome.out
    assert "hpcbuild lock" in outcome.err


def test_the_source_is_locked_and_then_fetched_from_the_cache(project, fake, web, crate_url):
    project.run("lock", "app")
    entry = tomllib.loads((project.root / "images/app.lock").read_text())["sources"]["a"]
    assert (entry["asks"], entry["files"][0]["sha256"]) == ("crate: greet 1.0", sha256(ARCHIVE))
    assert sha256(ARCHIVE) in project.run("render", "app").out
    assert (fetch_app() / "crate.tar.gz").read_bytes() == ARCHIVE
    assert web.requests == ["/greet/1.0/download"]


def test_the_keys_are_validated_and_in_the_schema(project, crate_url):
    assert {"crate", "registry"} <= project.run("schema").json["$defs"]["SourceTable"]["properties"].keys()
    assert "'ref' cannot be used with 'crate'" in project.rejected("render", "app", "--set=components.a.source.ref=v1")
