"""The Docker engine's API calls, against a real daemon. A proxy in front of it injects the failures."""

import secrets
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from hpcbuild.engines.docker import Docker
from hpcbuild.util import process, redaction
from hpcbuild.util.activity import activity, current_activities
from hpcbuild.util.errors import BuildError, PrerequisiteError
from tests.support.archives import tar
from tests.support.daemons import daemon_proxy, http_error
from tests.support.servers import wait_until


@pytest.fixture
def engine(docker):
    return Docker.connect()


@pytest.fixture
def marker():
    return secrets.token_hex(8)


def containers_with(docker, marker):
    return [line for line in docker("ps", "--all", "--no-trunc", "--format={{.Command}}").split() if marker in line]


def test_run_returns_both_streams_and_the_status(engine, docker, small_image, marker):
    result = engine.run(small_image, f"seq 200000; printf 'a\\r\\n\\377' >&2; exit 7 # {marker}", timeout=60)
    assert (result.returncode, result.stderr) == (7, "a\n\ufffd")
    assert result.stdout.split() == [str(number) for number in range(1, 200001)]
    assert not containers_with(docker, marker)


def test_run_that_times_out_keeps_its_output_and_leaves_no_container(engine, docker, small_image, marker):
    result = engine.run(small_image, f"trap '' TERM; echo started; sleep 600 # {marker}", timeout=4)
    assert (result.returncode, result.stdout) == (process.TIMED_OUT, "started\n")
    assert not containers_with(docker, marker)


def test_container_that_cannot_start_has_the_clients_status(engine, docker, small_image, project, marker):
    engine.import_rootfs(project.write("empty.tar", tar({"a": b""})), no_shell := docker.new_tag(), "linux/amd64")
    runs = [(small_image, ["cdi"]), ("hpcbuild-test/absent", []), (no_shell, [])]
    results = [engine.run(image, f"true # {marker}", timeout=60, attach=attach) for image, attach in runs]
    assert [(result.returncode, bool(result.stderr)) for result in results] == [(125, True), (125, True), (127, True)]
    assert not containers_with(docker, marker)


def test_terminate_all_interrupts_a_run_in_a_worker_thread(engine, docker, small_image, marker):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(engine.run, small_image, f"sleep 60 # {marker}", timeout=60)
        wait_until(lambda: marker in docker("ps", "--no-trunc"))
        [(description, _)] = current_activities()
        process.terminate_all()
        assert isinstance(run.exception(20), PrerequisiteError)
    assert description == f"waiting for Docker to run a container of {small_image}"
    assert not containers_with(docker, marker)


def test_terminate_all_interrupts_a_save(engine, small_image):
    with pytest.raises(PrerequisiteError), activity("auditing"), engine.save(small_image) as archive:
        assert [description for description, _ in current_activities()] == ["auditing"]
        process.terminate_all()
        time.sleep(0.5)
        archive.read()


def test_configured_proxies_reach_the_container_but_not_the_log(
    project, docker, small_image, client_config, monkeypatch, caplog
):
    host = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()
    settings = {"httpProxy": "http://me:pa55word@a.invalid", "allProxy": "socks5://me:pa55word@b.invalid"}
    client_config(proxies={"default": {"ftpProxy": "ftp://c.invalid"}, host: settings})
    monkeypatch.setattr(process.log, "propagate", True)
    redaction.register_secrets(['t0ken"quoted'])
    script = 'env | grep -i _proxy= | sort # t0ken"quoted https://a.invalid/b?signature=1'
    with caplog.at_level("DEBUG", process.log.name):
        variables = Docker.connect().run(small_image, script, timeout=60).stdout
    assert (variables, variables.count("\n")) == (docker.sh(small_image, script), 4)
    assert '"env | grep -i _proxy= | sort # *** https://a.invalid/b?***"' in caplog.text
    assert ("ALL_PROXY=***" in caplog.text, "pa55word" in caplog.text) == (True, False)


def test_images_are_imported_tagged_saved_loaded_and_exported(engine, docker, project, marker):
    first, second = docker.new_tag(), docker.new_tag()
    engine.import_rootfs(project.write("root.tar", tar({marker: b"content"})), first, "linux/arm64")
    image = engine.image_id(first, "linux/arm64")
    assert (image, engine.image_id(first, "linux/amd64")) == (docker("inspect", "-f{{.Id}}", first).strip(), None)
    assert engine.config(first)["Cmd"] == ["bash"]
    with engine.save(first) as archive:
        saved = project.write("saved.tar", archive.read())
    engine.untag(first)
    assert not docker.has(image)
    engine.load(saved, second)
    assert engine.image_id(second) == image
    [(name, tagged)] = engine.tag_times([second]).items()
    assert (name, datetime.now(UTC) - tagged < timedelta(minutes=5)) == (second, True)
    with engine.export(second) as stream, tarfile.open(fileobj=stream, mode="r|") as files:
        assert marker in [member.name for member in files]
    assert not docker("ps", "--all", "--quiet", f"--filter=ancestor={second}")


@pytest.mark.parametrize("name", ["hpcbuild-test/absent", "UPPER CASE", "", "../images", "a?b#c"])
def test_absent_or_invalid_name_has_no_id(engine, name):
    assert (engine.image_id(name), engine.digests(name), engine.untag(name)) == (None, [], None)


def test_rejected_requests_are_build_errors(engine, docker, project):
    rubbish = project.write("rubbish.tar", "not an archive" * 100)
    with pytest.raises(BuildError, match=r"Docker failed to tag hpcbuild-test/absent as .*No such image"):
        engine.tag("hpcbuild-test/absent", docker.new_tag())
    with pytest.raises(BuildError, match="Docker failed to load an image"):
        engine.load(rubbish, docker.new_tag())
    with pytest.raises(BuildError, match="Docker failed to import"):
        engine.import_rootfs(rubbish, docker.new_tag(), "linux/amd64")


def test_connection_lost_during_a_save_is_not_a_corrupt_image(project, docker, small_image, monkeypatch):
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "cache"))  # no layer is cached, so the image is saved
    sizes = []
    with daemon_proxy(on_response=lambda data: sizes.append(len(data)) or (b"" if sum(sizes) > 5e6 else None)) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        assert "docker has stopped responding" in project.run("audit", small_image, "--engine=docker", code=3).err


@pytest.mark.parametrize("request_line", [b"/containers/create", b"/attach", b"/wait", b"/start"])
def test_connection_lost_during_a_run_is_not_a_failed_check(docker, small_image, monkeypatch, marker, request_line):
    failures = iter([b""])
    with daemon_proxy(on_request=lambda data: next(failures, None) if request_line in data else None) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        with pytest.raises(PrerequisiteError, match="docker has stopped responding"):
            Docker.connect().run(small_image, f"true # {marker}", timeout=60)
        assert not containers_with(docker, marker)


def test_full_disk_of_the_daemon_is_a_prerequisite_error(project, docker, small_image, monkeypatch):
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "cache"))
    full = http_error(500, "write /var/lib/docker/tmp/a: no space left on device")
    with daemon_proxy(on_request=lambda data: full if b"/get " in data else None) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        assert "Docker's data directory" in project.run("audit", small_image, "--engine=docker", code=3).err


def test_sdk_is_imported_only_to_talk_to_docker(project, docker, small_image):
    def imports_sdk(*argv):
        result = subprocess.run([sys.executable, "-X", "importtime", "-m", "hpcbuild", *argv], capture_output=True)
        assert b"Traceback" not in result.stderr
        return b" docker.errors\n" in result.stderr

    project.image("")
    project.write("layer.tar", tar({"a": b""}))
    project.program("podman", "exit 125")
    project.program("apptainer", "exit 1")
    commands = [["render", "app"], ["show", "app"], ["audit", "layer.tar"]]
    commands += [["build", "app", "--engine=podman"], ["build", "app", "--engine=apptainer"]]
    assert [argv for argv in commands if imports_sdk(*argv)] == []
    assert imports_sdk("show", small_image)
