"""Tests downloads from failing servers, private sources, and a cache that several processes share."""

import os
import random
import subprocess
import sys
import time
from base64 import b64encode

import pytest

from hpcbuild.sources.cache import Cache
from hpcbuild.sources.credentials import Credentials
from hpcbuild.sources.transfer import Transfer
from hpcbuild.util.errors import BuildError
from tests.support.fetch import cached_files, fetch, url_source
from tests.support.servers import in_sequence, serve_git_over_http, sha256, ssh_server, tarball

ARCHIVE = tarball({"data": random.Random(0).randbytes(100_000).hex()})
TOKEN = "s3cret-t0ken"


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(Transfer, "TIMEOUT", 0.4)
    monkeypatch.setattr(Transfer, "RETRY_DELAYS", (0, 0))


def pinned_source(url):
    return url_source(url, ARCHIVE)


def reply(request, status, body=b"", length=None, **headers):
    request.send_response(status)
    for name, value in {"Content-Length": len(body) if length is None else length, **headers}.items():
        request.send_header(name.replace("_", "-"), str(value))
    request.end_headers()
    request.wfile.write(body)


def respond_in_order(*handlers):
    next_handler = in_sequence(handlers)
    return lambda request: next_handler()(request)


def send_all(request):
    reply(request, 200, ARCHIVE)


def send_half(request):
    reply(request, 200, ARCHIVE[:50_000], len(ARCHIVE), ETag='"1"')


def send_rest(request):
    start = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
    reply(request, 206, ARCHIVE[start:])


def send_slowly(request):
    reply(request, 200, length=len(ARCHIVE))
    for _ in range(8):
        request.wfile.write(b"x")
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("response", "attempts", "expected"),
    [
        (403, 1, "returned HTTP 403 Forbidden\nIf the source is private, pass --secret"),
        (404, 1, "returned HTTP 404"),
        (429, 3, "returned HTTP 429"),
        (500, 3, "returned HTTP 500"),
        (b"a login page", 1, f"/up/a.tgz: expected sha256 {sha256(ARCHIVE)}, got {sha256(b'a login page')}"),
        (send_half, 4, "without sending complete message body"),
        (lambda request: time.sleep(1), 3, "timed out: no data"),
        (lambda request: None, 3, "disconnected"),
        (send_slowly, 1, "less than 1000 bytes per second"),
    ],
    ids=["403", "404", "429", "500", "checksum mismatch", "truncated", "timeout", "disconnect", "too slow"],
)
def test_only_transient_errors_are_retried_and_mirrors_are_tried_first(project, web, response, attempts, expected):
    url = web.serve("/up/a.tgz", response)
    with pytest.raises(BuildError) as error:
        fetch(project, pinned_source(url))
    assert f"a: cannot fetch {url}" in str(error.value)
    assert expected in str(error.value)
    assert (len(web.requests), cached_files()) == (attempts, [])

    web.requests.clear()
    web.serve("/mirror/a.tgz", ARCHIVE)
    project.write("hpcbuild.toml", f'[mirrors]\n"{web.url}/up/" = ["{web.url}/gone/", "{web.url}/mirror/"]')
    assert (fetch(project, pinned_source(url)) / "a.tgz").read_bytes() == ARCHIVE
    assert web.requests == ["/up/a.tgz", "/gone/a.tgz", "/mirror/a.tgz"]


def test_retry_after_is_respected(project, web):
    busy, messages = (
        respond_in_order(
            lambda request: reply(request, 429, Retry_After=1), lambda request: reply(request, 500), send_all
        ),
        [],
    )
    assert (
        fetch(project, pinned_source(web.serve("/a.tgz", busy)), info=messages.append) / "a.tgz"
    ).read_bytes() == ARCHIVE
    assert [message.partition("returned HTTP ")[2] for message in messages[1:]] == [
        "429 Too Many Requests; retrying in 1 s",
        "500 Internal Server Error; retrying in 0 s",
    ]


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_truncated_download_is_resumed(project, web, is_pinned):
    progress = []
    url = web.serve("/a.tgz", respond_in_order(send_half, send_rest))
    directory = fetch(
        project,
        pinned_source(url) if is_pinned else f'{{ url = "{url}" }}',
        on_progress=lambda *args: progress.append(args),
    )
    assert (directory / "a.tgz").read_bytes() == ARCHIVE
    assert progress[-1] == ("a", len(ARCHIVE), len(ARCHIVE))
    assert [size for _, size, _ in progress] == sorted(size for _, size, _ in progress)


def test_a_checksum_mismatch_names_the_url_and_both_checksums(project, web):
    url = web.serve("/a.tgz", b"other")
    with pytest.raises(BuildError) as error:
        fetch(project, pinned_source(url))
    assert f"checksum mismatch for {url}: expected sha256 {sha256(ARCHIVE)}, got {sha256(b'other')}" in str(error.value)


def test_an_interrupted_download_is_resumed_by_the_next_run(project, web):
    def interrupt(name, size, total):
        if size == 50_000:
            raise KeyboardInterrupt

    source = pinned_source(web.serve("/a.tgz", respond_in_order(send_half, send_rest)))
    with pytest.raises(KeyboardInterrupt):
        fetch(project, source, on_progress=interrupt)
    assert (fetch(project, source) / "a.tgz").read_bytes() == ARCHIVE
    assert list((Cache.locate().root / "partial").iterdir()) == []


def test_a_resumed_download_restarts_after_a_checksum_mismatch(project, web):
    handlers = respond_in_order(lambda request: reply(request, 200, b"x" * 9, len(ARCHIVE)), send_rest, send_all)
    assert (fetch(project, pinned_source(web.serve("/a.tgz", handlers))) / "a.tgz").read_bytes() == ARCHIVE


def test_the_hosts_proxy_is_used(project, web, monkeypatch):
    web.serve("http://upstream.invalid/a.tgz", ARCHIVE)
    monkeypatch.setenv("http_proxy", web.url)
    assert (fetch(project, pinned_source("http://upstream.invalid/a.tgz")) / "a.tgz").read_bytes() == ARCHIVE


def test_several_processes_fetch_a_source_once(project, web):
    def send_after_delay(request):
        time.sleep(1)
        send_all(request)

    project.image(f'[components.a]\nbuild = "make"\nsource = {pinned_source(web.serve("/a.tgz", send_after_delay))}')
    script = "from tests.support.fetch import fetch_app; print(fetch_app())"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=env) for _ in range(3)]
    [directory] = {process.communicate()[0].decode().strip() for process in processes}
    assert ([process.returncode for process in processes], web.requests) == ([0, 0, 0], ["/a.tgz"])
    assert (project.root / directory / "a.tgz").read_bytes() == ARCHIVE


def basic_auth(user):
    return f"Basic {b64encode(f'{user}:{TOKEN}'.encode()).decode()}"


@pytest.mark.parametrize(
    ("name", "content", "header"),
    [
        ("HTTP_AUTH_TOKEN_127.0.0.1", f"{TOKEN}\n", f"Bearer {TOKEN}"),
        ("HTTP_AUTH_HEADER_127.0.0.1", f"token {TOKEN}", f"token {TOKEN}"),
        ("netrc", f"machine 127.0.0.1 login me password {TOKEN}", basic_auth("me")),
    ],
)
def test_a_secret_is_sent_only_to_its_host(project, web, name, content, header):
    def redirect_if_authorized(request):
        other_host = f"http://localhost:{web.server_port}/storage"
        reply(request, 302, Location=other_host) if request.headers["Authorization"] == header else reply(request, 401)

    web.serve(
        "/storage", lambda request: reply(request, 400) if request.headers["Authorization"] else send_all(request)
    )
    source = pinned_source(web.serve("/a.tgz", redirect_if_authorized))
    with pytest.raises(BuildError, match="returned HTTP 401"):
        fetch(project, source)
    credentials = Credentials.parse([f"id={name},src={project.write('secret', content)}"], [])
    assert (fetch(project, source, credentials) / "a.tgz").read_bytes() == ARCHIVE


def test_a_private_package_index_uses_the_pip_conf_secret(project, web, monkeypatch):
    def require_login(body):
        allowed = basic_auth("me")
        return lambda request: (
            reply(request, 200, body, Content_Type="text/html")
            if request.headers["Authorization"] == allowed
            else reply(request, 401)
        )

    web.serve("/simple/mine/", require_login(b'<a href="/mine-1.0.tar.gz">mine-1.0.tar.gz</a>'))
    web.serve("/mine-1.0.tar.gz", require_login(ARCHIVE))
    monkeypatch.setenv("CONF", f"[global]\nindex-url = {web.url.replace('//', f'//me:{TOKEN}@')}/simple")
    credentials = Credentials.parse(["id=pip.conf,env=CONF"], [])
    with pytest.raises(BuildError) as error:
        fetch(project, f'{{ pypi = "mine==1.0", sha256 = "{sha256(b"other")}" }}', credentials)
    assert TOKEN not in str(error.value)
    assert (fetch(project, '{ pypi = "mine==1.0" }', credentials) / "package").read_bytes() == ARCHIVE


def test_private_git_over_http_uses_the_token(project, git, web, monkeypatch):
    git.commit("repo", {"a": "1"})
    source = f'{{ git = "{serve_git_over_http(web, git, "repo", basic_auth("x-access-token"))}", ref = "main" }}'
    with pytest.raises(BuildError, match="pass --ssh or --secret"):
        fetch(project, source)
    monkeypatch.setenv("GIT_AUTH_TOKEN", TOKEN)
    assert (fetch(project, source, Credentials.parse(["id=GIT_AUTH_TOKEN"], [])) / "a").read_text() == "1"


def test_private_git_over_ssh_uses_the_key(project, git, tmp_path, monkeypatch):
    git.commit("repo", {"a": "1"})
    with ssh_server(tmp_path) as (port, key, client):
        monkeypatch.setenv("GIT_SSH_COMMAND", client)
        source = f'{{ git = "ssh://git@127.0.0.1:{port}{git.root}/repo", ref = "main" }}'
        with pytest.raises(BuildError, match="pass --ssh or --secret"):
            fetch(project, source)
        assert (fetch(project, source, Credentials.parse([], [f"default={key}"])) / "a").read_text() == "1"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--secret", TOKEN], "Never pass the secret itself"),
        (["--secret", "id=token,env=HOME"], "unknown secret name 'token'"),
        (["--secret", "id=netrc,src=gone"], "cannot read the file of the secret netrc"),
        (["--secret", "id=netrc,src=bad"], "cannot parse the secret netrc"),
        (["--secret", "id=pip.conf,src=bad"], "cannot parse pip.conf"),
        (["--secret", "id=GIT_AUTH_TOKEN,env=UNSET"], "is not set"),
        (["--ssh", "default=gone"], "gone does not exist"),
    ],
)
def test_invalid_credentials_are_rejected_and_never_printed(project, flags, expected):
    project.write("bad", TOKEN)
    message = project.rejected("build", *flags)
    assert expected in message
    assert TOKEN not in message


def test_the_cache_is_shown_and_pruned_but_never_while_in_use(project, web):
    old, new = (fetch(project, f'{{ url = "{web.serve(f"/{name}", ARCHIVE)}" }}') for name in ("old", "new"))
    os.utime(old.parent, (0, 0))
    unrelated_file = project.write(Cache.locate().root / "unrelated", "not part of the cache")
    assert project.run("cache", "--json").json["parts"][0]["entries"] == 2
    with Cache.locate().in_use():
        assert "another hpcbuild process is using the cache" in project.run("cache", "prune", code=3).err
    assert project.run("cache", "prune", "--json").json["removed_bytes"] >= len(ARCHIVE)
    assert (old.exists(), new.exists()) == (False, True)
    project.run("cache", "prune", "--older-than", "0")
    assert cached_files() == [unrelated_file]
