"""The public Python API."""

import logging

import pytest

from hpcbuild import api
from tests.support.samples import MAKE, own


def test_it_plans_and_renders_as_the_command_line_does(project, capfd):
    plan = api.plan(api.load("mpi-cuda", overrides=["components.ucx.threads=false"]), "V100,dgx-a100")
    assert (plan.name, plan.cuda, plan.sm, plan.components["ucx"]) == ("mpi-cuda", "12.9", ("70", "80"), "1.13.1")
    text = api.render(plan, format="singularity", stage="devel")
    assert capfd.readouterr() == ("", "")
    flags = ["--sm=70,80", "--set=components.ucx.threads=false", "--format=singularity", "--stage=devel"]
    assert text == project.run("render", "mpi-cuda", *flags).out


def test_errors_are_raised_with_their_remedy(project, monkeypatch):
    project.image("lables = {}")
    with pytest.raises(api.BadInput, match="labels"):
        api.load("app", project=project.root)
    plan = api.plan(api.load("mpi-cuda"))
    with pytest.raises(api.BadInput, match="singularity"):
        api.render(plan, format="sif")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(api.MachineLacks, match="Install Docker") as raised:
        api.build(plan)
    assert raised.value.exit_code == 3


def test_it_builds_and_audits(project, fake, caplog):
    def build(expected):
        project.image(own(project, "hello", MAKE, checks=f'[{{ run = "echo hello 1", expect = "{expected}" }}]'))
        return api.build(api.plan(api.load("app")), tags=[tag])

    tag = fake.new_tag()
    caplog.set_level(logging.INFO)
    with pytest.raises(api.ProofFailed):
        build("goodbye")
    assert ("the output lacks 'goodbye'" in caplog.text, fake.has(tag)) == (True, False)
    built = build("hello 1")
    assert (built["tags"], built.keys()) == ([tag], project.build("--json").json["images"][0].keys())
    assert {"schema": 1, **api.audit(tag)} == project.run("audit", tag, "--json").json


@pytest.mark.full("install")
def test_it_builds_in_a_real_engine(project, docker):
    project.image(own(project, "hello", MAKE, checks='[{ run = "hello", expect = "hello 1" }]'))
    plan = api.plan(api.load("app", overrides=["base=bootstrap"] if docker.base_flags else []))
    [tag] = api.build(plan, tags=[docker.new_tag()], network="host" if docker.network else None)["tags"]
    assert (docker.sh(tag, "hello"), api.audit(tag)["ok"]) == ("hello 1\n", True)
