"""A fetch stage that reads other sources."""

from dataclasses import replace

import pytest

from hpcbuild.model.sources import Inline, Local, Url
from hpcbuild.render.rendering import render
from hpcbuild.sources.kinds import wheels
from hpcbuild.workflows.builder.image_build import ImageBuild
from tests.support.servers import tarball

STAGE, DOWNLOADED, LOCAL = "user.source.wheels", "user.source.downloaded", "user.source.local"


@pytest.fixture(autouse=True)
def image(project, web, monkeypatch):
    """Make the fetch stage of wheels mount a downloaded, a local and an inline source that nothing else uses."""
    sources = {
        DOWNLOADED: Url(web.serve("/a.tgz", tarball({"a": "1"}))),
        LOCAL: Local(project.write("local/file", "1").parent),
        "user.source.inline": Inline({"note": "an inline file"}),
    }
    original = wheels.Handler.fetch_steps

    def fetch_steps(self, context):
        [run] = original(self, context)
        return [replace(run, mounts=[context.mount(name, source) for name, source in sources.items()])]

    monkeypatch.setattr(wheels.Handler, "fetch_steps", fetch_steps)
    project.recipe("user", extra_sources="{'wheels': Wheels(('six',))}")
    project.image("components.user = {}")


def test_inputs_are_passed_to_the_fetch_and_not_needed_once_it_is_cached(project, fake, web):
    project.build()
    fetch, build = fake.requests
    assert (fetch.contexts.keys(), build.contexts.keys()) == ({DOWNLOADED, LOCAL}, {STAGE})
    assert (fetch.contexts[LOCAL] / "source/file").read_text() == "1"
    web.requests.clear()
    project.build("--no-cache")
    assert (len(fake.requests), web.requests) == (3, [])


def test_apptainer_reads_the_inputs_from_its_build_context(project):
    build = ImageBuild.from_plan(project.plan(), "singularity")
    text = build.render_fetch_stage(next(stage for stage in build.rendering.stages if stage.name == STAGE), "").text
    assert all(part in text for part in (f"sources/{DOWNLOADED}.tar", f"sources/{LOCAL}.tar", "an inline file"))


@pytest.mark.parametrize("format", ["docker", "singularity"])
def test_standalone_file_has_every_input(project, format):
    rendering = render(project.plan(), format)
    assert all(part in rendering.text for part in ("/a.tgz", f"sources/{LOCAL}", "an inline file"))
    assert "/hpcbuild/in.downloaded" in rendering.text
    assert rendering.order.index(STAGE) < rendering.order.index("user")
