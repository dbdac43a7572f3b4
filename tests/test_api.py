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


def test_it_builds_and_audits(project, docker, caplog):
    def build(expected):
        project.image(own(project, "hello", MAKE, checks=f'[{{ run = "hello", expect = "{expected}" }}]'))
        image = api.load("app", overrides=["base=bootstrap"] if docker.base_flags else [])
        return api.build(api.plan(image), tags=[tag], network="host" if docker.network else None)

    tag = docker.new_tag()
    caplog.set_level(logging.INFO)
    with pytest.raises(api.ProofFailed) as raised:
        build("goodbye")
    docker.adopt(raised.value.hint)
    assert ("the output lacks 'goodbye'" in caplog.text, docker.has(tag)) == (True, False)
    built = build("hello 1")
    assert (built["tags"], built.keys()) == ([tag], project.build("--json").json["images"][0].keys())
    assert {"schema": 1, **api.audit(tag)} == project.run("audit", tag, "--json").json
