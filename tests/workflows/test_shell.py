"""`hpcbuild shell`, and the command that a failed build suggests, tested with the fake engine."""

import shlex

import pytest

from tests.support.samples import MAKE, custom_component


@pytest.fixture
def broken(project, fake):
    project.image(custom_component(project, "broken", MAKE))
    fake.broken.add("broken")


def suggested_command(project, *flags):
    error = project.run("build", "app", *flags, code=4).err
    return shlex.split(error[error.index("hpcbuild shell") :])[1:]


def test_suggested_command_repeats_the_credentials_and_the_job_count(project, fake, broken, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-secret-token")
    key = project.write("my key", "")
    flags = ["--secret", "id=GIT_AUTH_TOKEN,env=TOKEN", "--ssh", f"default={key}", "--jobs", "3"]
    command = suggested_command(project, *flags)
    assert command == ["shell", "app", *flags, "--at", "broken"]
    project.run(*command)
    assert fake.requests[-1].secrets == {"jobs": b"3"}


@pytest.mark.parametrize("flags", [["--offline"], ["--bundle", "app.bundle"]])
def test_suggested_command_stays_offline_after_an_offline_build(project, fake, broken, flags):
    project.write("hpcbuild.toml", 'network = "host"')
    project.run("fetch", "app", "--bundle", "app.bundle")
    command = suggested_command(project, *flags)
    fake.requests.clear()
    project.run(*command)
    assert [fake.shell_network, *(request.network for request in fake.requests)] == ["none", "none"]
