"""The SDK reaches the same daemon as the `docker` command, however that is configured."""

import os
import shutil
import ssl
import subprocess

import asyncssh
import pytest

from hpcbuild.engines.docker import Docker
from tests.support.daemons import create_certificate, daemon_over_ssh, daemon_proxy
from tests.support.servers import wait_until


@pytest.fixture
def assert_reaches_daemon(project, docker, small_image, client_config):
    identity = docker("info", "--format={{.ID}}").strip()

    def check(context="default"):
        engine = Docker.connect()
        assert (engine.identity, engine.default_builder) == (identity, context)
        outcome = project.run("test", small_image, "--engine=docker", "--json", "--verbose")
        assert [check["status"] for check in outcome.json["checks"]] == ["passed"]
        assert "+ Docker API: POST /v1." in outcome.err

    return check


@pytest.fixture
def socket_url(docker):
    return docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()


@pytest.mark.parametrize("selected_by", ["docker context use", "DOCKER_CONTEXT"])
def test_named_context_is_used(docker, assert_reaches_daemon, socket_url, monkeypatch, tmp_path, selected_by):
    docker("context", "create", "right", f"--docker=host={socket_url}")
    docker("context", "create", "wrong", f"--docker=host=unix://{tmp_path}/absent")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    docker("context", "use", "wrong" if selected_by == "DOCKER_CONTEXT" else "right")
    monkeypatch.setenv("DOCKER_CONTEXT", "right" if selected_by == "DOCKER_CONTEXT" else "")
    assert_reaches_daemon("right")


def test_unknown_context_is_named(project, client_config, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    message = project.run("test", "a:1", "--engine=docker", code=3).err
    assert ("cannot connect to the Docker daemon" in message, "misspelt" in message) == (True, True)


def test_wrapper_script_selects_the_daemon(project, assert_reaches_daemon, socket_url, monkeypatch, tmp_path):
    """The wrapper reports a socket that this process must not use, as a client on another machine would."""
    real, decoy = shutil.which("docker"), project.write("../decoy", "")
    project.program("docker", f'[ "$1" = context ] || export DOCKER_HOST={socket_url}\nexec {real} "$@"')
    monkeypatch.setenv("DOCKER_HOST", f"unix://{decoy}")
    assert_reaches_daemon()


def test_proxy_variables_and_unusual_logins_do_not_affect_the_connection(
    assert_reaches_daemon, client_config, web, monkeypatch
):
    client_config(auths={"registry.example.com": {"auth": ""}})
    for name in ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, web.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert_reaches_daemon()
    assert web.requests == []


def test_reverse_proxy_receives_the_configured_headers(assert_reaches_daemon, client_config, monkeypatch):
    client_config(HttpHeaders={"X-Team": "hpc"})
    received = []
    with daemon_proxy(on_request=received.append) as port:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        assert_reaches_daemon()
    requests = [data for data in received if b" /v1." in data]
    assert requests
    assert all(b"X-Team: hpc" in data and f"Host: 127.0.0.1:{port}".encode() in data for data in requests)


@pytest.fixture
def mutual_tls(assert_reaches_daemon, tmp_path):
    """Yield the URL of a proxy that requires a client certificate, and a directory for DOCKER_CERT_PATH."""
    server, client = create_certificate(tmp_path / "server"), create_certificate(tmp_path / "client")
    shutil.copy(server / "cert.pem", client / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client / "cert.pem")
    context.load_cert_chain(server / "cert.pem", server / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with daemon_proxy(tls=context) as port:
        yield f"tcp://127.0.0.1:{port}", client


def test_mutual_tls_from_the_environment(project, assert_reaches_daemon, mutual_tls, monkeypatch):
    url, certificates = mutual_tls
    monkeypatch.setenv("DOCKER_HOST", url)
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(certificates))
    assert_reaches_daemon()
    shutil.copy(certificates / "cert.pem", certificates / "ca.pem")
    assert "unknown authority" in project.run("test", "a:1", "--engine=docker", code=3).err


@pytest.mark.parametrize("trust", ["ca={}/ca.pem", "skip-tls-verify=true"])
def test_mutual_tls_from_a_context(docker, assert_reaches_daemon, mutual_tls, monkeypatch, trust):
    url, certificates = mutual_tls
    material = f"cert={certificates}/cert.pem,key={certificates}/key.pem,{trust.format(certificates)}"
    docker("context", "create", "secure", f"--docker=host={url},{material}")
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setenv("DOCKER_CONTEXT", "secure")
    assert_reaches_daemon("secure")


def test_ssh_uses_the_users_config_and_agent(project, docker, assert_reaches_daemon, monkeypatch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ssh")
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    (directory / "known_hosts").write_bytes(b"builder " + host_key.export_public_key())
    # ssh finds its own config file through the password database, so a wrapper has to name this one.
    project.program("ssh", f'exec {shutil.which("ssh")} -F {directory}/config "$@"')
    monkeypatch.setenv("SSH_AUTH_SOCK", str(directory / "agent"))
    agent_argv = ["ssh-agent", "-D", "-a", directory / "agent"]
    with daemon_over_ssh(host_key, user_key) as port, subprocess.Popen(agent_argv, stdout=subprocess.DEVNULL) as agent:
        try:
            settings = f"HostName 127.0.0.1\nPort {port}\nHostKeyAlias builder\nBatchMode yes\nIdentityFile none\n"
            (directory / "config").write_text(f"{settings}UserKnownHostsFile {directory}/known_hosts\n")
            monkeypatch.setenv("DOCKER_HOST", "ssh://me@builder")
            wait_until((directory / "agent").exists)
            assert "Permission denied" in project.run("test", "a:1", "--engine=docker", code=3).err
            subprocess.run(["ssh-add", "-q", "-"], input=user_key.export_private_key(), check=True)
            assert_reaches_daemon()
            project.image(f'env.A = "{os.getpid()}"')
            assert docker.has(project.build("--engine=docker").tag)
        finally:
            agent.terminate()


@pytest.mark.parametrize("kind", ["absent socket", "closed port", "web server"])
def test_endpoint_without_a_daemon_is_a_prerequisite_error(
    project, docker, web, monkeypatch, tmp_path, kind, closed_port
):
    web.serve("/version", b"<html>")
    host, cause = {
        "absent socket": (f"unix://{tmp_path}/a", f"the socket {tmp_path}/a does not exist"),
        "closed port": (f"tcp://127.0.0.1:{closed_port}", "connection refused"),
        "web server": (f"tcp://127.0.0.1:{web.server_port}", "the response is not valid JSON"),
    }[kind]
    monkeypatch.setenv("DOCKER_HOST", host)
    message = project.run("test", "a:1", "--engine=docker", code=3).err
    assert ("cannot connect to the Docker daemon" in message, cause in message) == (True, True), message


def test_warning_from_the_client_is_not_reported_as_the_cause(project, client_config, web, monkeypatch):
    """The client warns about this config file on every run, and then connects as usual."""
    client_config(auths="not a table")
    web.serve("/version", b"<html>")
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{web.server_port}")
    message = project.run("test", "a:1", "--engine=docker", code=3).err
    assert "cannot connect to the Docker daemon: the response is not valid JSON" in message
