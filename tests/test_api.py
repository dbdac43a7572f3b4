"""The public Python API."""

import json
import logging

import pytest

from hpcbuild import api
from tests.support.samples import MAKE, custom_component


def test_plan_and_render_match_the_command_line(project, capfd):
    plan = api.plan(api.load("mpi-cuda", overrides=["components.ucx.threads=false"]), "V100,dgx-a100")
    assert (plan.name, plan.cuda, plan.sm, plan.components["ucx"]) == ("mpi-cuda", "12.9", ("70", "80"), "1.13.1")
    text = api.render(plan, format="singularity", stage="devel")
    assert capfd.readouterr() == ("", "")
    flags = ["--sm=70,80", "--set=components.ucx.threads=false", "--format=singularity", "--stage=devel"]
    assert text == project.run("render", "mpi-cuda", *flags).out


def test_errors_include_their_hint(project, monkeypatch):
    project.image("lables = {}")
    with pytest.raises(api.ConfigError, match="labels"):
        api.load("app", project=project.root)
    plan = api.plan(api.load("mpi-cuda"))
    with pytest.raises(api.ConfigError, match="singularity"):
        api.render(plan, format="sif")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(api.PrerequisiteError, match="Install Docker") as raised:
        api.build(plan)
    assert raised.value.exit_code == 3


def test_build_and_audit_match_the_command_line(project, fake, caplog):
    def build(expected):
        project.image(
            custom_component(project, "hello", MAKE, checks=f'[{{ run = "echo hello 1", expect = "{expected}" }}]')
        )
        return api.build(api.plan(api.load("app")), tags=[tag])

    tag = fake.new_tag()
    caplog.set_level(logging.INFO)
    with pytest.raises(api.VerificationError):
        build("goodbye")
    assert ("the output does not contain 'goodbye'" in caplog.text, fake.has(tag)) == (True, False)
    built = build("hello 1")
    assert (built["tags"], built.keys()) == ([tag], project.build("--json").json["images"][0].keys())
    assert {"schema": 1, **api.audit(tag)} == project.run("audit", tag, "--json").json


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("BadInput", "ConfigError"),
        ("MachineLacks", "PrerequisiteError"),
        ("ProofFailed", "VerificationError"),
        ("StepFailed", "BuildError"),
    ],
)
def test_error_names_of_the_first_release_are_aliases(alias, name):
    assert getattr(api, alias) is getattr(api, name)


@pytest.mark.parametrize("setting", [False, True])
def test_network_none_is_rejected_for_apptainer_as_on_the_command_line(project, setting):
    project.program("apptainer", "echo 1.4.0")
    project.image("")
    project.write("hpcbuild.toml", 'network = "none"' * setting)
    with pytest.raises(api.ConfigError, match="host's network") as raised:
        api.build(api.plan(api.load("app")), engine="apptainer", network=None if setting else "none")
    assert raised.value.message in project.rejected("build", "app", "--engine=apptainer", "--network=none")


@pytest.mark.parametrize(
    "arguments", [{"engine": "dokcer"}, {"network": "hots"}, {"stage": "run"}, {"jobs": 0}, {"cache": "Not A Name"}]
)
def test_invalid_argument_is_rejected_before_the_build(project, fake, arguments):
    project.image("")
    with pytest.raises(api.ConfigError, match=str(*arguments.values())):
        api.build(api.plan(api.load("app")), **arguments)
    assert fake.requests == []


def test_private_source_is_locked_bundled_and_built_from_the_bundle(project, fake, web, monkeypatch):
    url = web.serve_with_auth("/private.txt", b"private", "Bearer a-secret-token")
    project.image(f'[components.private]\nbuild = "make"\nsource = {{ url = "{url}" }}')
    monkeypatch.setenv("TOKEN", "a-secret-token")
    secrets, image = ["id=HTTP_AUTH_TOKEN_127.0.0.1,env=TOKEN"], api.load("app")

    assert not api.lock(image, check=True)["ok"]
    with pytest.raises(api.BuildError, match="401"):
        api.lock(image)
    assert "private" in api.lock(image, secrets=secrets)["changed"]
    assert {"schema": 1, **api.lock(image, check=True)} == project.run("lock", "app", "--check", "--json").json
    assert "private" in api.fetch(image, bundle="app.bundle", locked=True)["sources"]

    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "../empty"))
    plan, downloads = api.plan(image, locked=True), len(web.requests)
    with pytest.raises(api.BuildError, match="cache"):
        api.build(plan, offline=True)
    assert api.build(plan, bundle="app.bundle")["status"] == "tagged"
    assert (fake.requests[-1].network, len(web.requests)) == ("none", downloads)


def test_registry_cache_push_and_promote_work(project, fake):
    project.image(custom_component(project, "hello", MAKE))
    plan, tag = api.plan(api.load("app")), "registry.example.com/app:candidate"

    pushed = api.build(plan, tags=tag, push=True, cache="registry.example.com/cache", no_cache=True)
    assert (pushed["status"], fake.requests[-1].no_cache) == ("pushed", True)
    assert "registry.example.com/cache:app" in fake.requests[-1].caches
    assert [api.build(plan, tags=tag, push=True, rebuild=b)["status"] for b in (False, True)] == ["reused", "pushed"]

    digest = fake.registry.digest(tag)
    report = {"digests": [digest], "require_gpu": True, "gpus": [{}], "checks": []}
    promoted = api.promote(f"{tag}@{digest}", "stable", report=project.write("report.json", json.dumps(report)))
    assert fake.registry.digest(promoted["tag"]) == digest


@pytest.mark.full("install")
def test_build_works_with_a_real_engine(project, docker):
    project.image(custom_component(project, "hello", MAKE, checks='[{ run = "hello", expect = "hello 1" }]'))
    plan = api.plan(api.load("app", overrides=["base=bootstrap"] if docker.base_flags else []))
    [tag] = api.build(plan, tags=[docker.new_tag()], network="host" if docker.network else None)["tags"]
    assert (docker.sh(tag, "hello"), api.audit(tag)["ok"]) == ("hello 1\n", True)
