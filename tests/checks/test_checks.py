"""Evaluation of checks, which run in the local shell."""

import json

import pytest

from tests.support.daemons import daemon_proxy, http_error


@pytest.fixture
def embed_checks(project, monkeypatch):
    def write(*checks, **keys):
        manifest = {"schema": 1, "name": "app", "stage": "runtime", "cuda": None, "sm": [], "components": []}
        named = [{"name": "it", **check} for check in checks]
        file = project.write("image.json", json.dumps({**manifest, "checks": named, **keys}))
        monkeypatch.setattr("hpcbuild.checks.suite.MANIFEST_PATH", str(file))

    project.program("nvidia-smi", "exit 6")
    return write


@pytest.mark.parametrize(
    ("check", "detail"),
    [
        ({"run": "echo fine; exit 3"}, "exit status 3"),
        ({"run": "echo rank 0 of 1", "expect": ["rank 0 of 2"]}, "the output does not contain 'rank 0 of 2'"),
        ({"run": "echo Terminated with error >&2", "reject": ["with error"]}, "the output contains 'with error'"),
        ({"run": "sleep 60", "timeout": 1}, "timed out after 1 seconds"),
    ],
)
def test_output_and_exit_status_can_both_fail_a_check(project, embed_checks, check, detail):
    embed_checks(check, {"run": "echo fine", "expect": ["fine"]})
    report = project.run("test", "--here", "--json", code=1).json
    assert [result["status"] for result in report["checks"]] == ["failed", "passed"]
    assert detail in report["checks"][0]["detail"]
    assert (report["schema"], report["ok"]) == (1, False)


def test_gpu_checks_are_skipped_without_a_gpu(project, embed_checks):
    embed_checks({"run": "true", "gpu": True})
    assert project.run("test", "--here").out == "skipped it: there is no GPU\n1 skipped\n"
    assert "there is no GPU" in project.run("test", "--here", "--require-gpu", code=3).err


def test_image_from_a_later_release_asks_for_an_upgrade(project, embed_checks):
    embed_checks(schema=2)
    assert "Upgrade hpcbuild" in project.rejected("test", "--here")


def test_container_that_cannot_start_is_an_engine_error(project, docker, monkeypatch):
    project.image("")
    tag = project.build().tag
    failure = http_error(500, "runc create failed")
    with daemon_proxy(on_request=lambda data: failure if b"/start " in data else None) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        assert "cannot start a container: runc create failed" in project.run("test", tag, code=3).err
        assert not docker("ps", "--all", "--quiet", "--filter=status=created", f"--filter=ancestor={tag}")
