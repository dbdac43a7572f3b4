"""A server that misbehaves, private sources, and a cache that several processes share."""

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
from tests.support.fetching import cached_files, fetch
from tests.support.servers import http_git, sha256, ssh_server, tarball

GOOD = tarball({"data": random.Random(0).randbytes(100_000).hex()})
TOKEN = "s3cret-t0ken"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(Transfer, "TIMEOUT", 0.4)
    monkeypatch.setattr(Transfer, "PAUSES", (0, 0))


def by_url(url):
    return f'{{ url = "{url}", sha256 = "{sha256(GOOD)}" }}'


def reply(request, status, body=b"", length=None, **headers):
    request.send_response(status)
    for name, value in {"Content-Length": len(body) if length is None else length, **headers}.items():
        request.send_header(name.replace("_", "-"), str(value))
    request.end_headers()
    request.wfile.write(body)


def in_turn(*answers):
    waiting = list(answers)
    return lambda request: (waiting.pop(0) if len(waiting) > 1 else waiting[0])(request)


def whole(request):
    reply(request, 200, GOOD)


def half(request):
    reply(request, 200, GOOD[:50_000], len(GOOD), ETag='"1"')


def rest(request):
    start = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
    reply(request, 206, GOOD[start:])


def trickle(request):
    reply(request, 200, length=len(GOOD))
    for _ in range(8):
        request.wfile.write(b"x")
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("answer", "tries", "words"),
    [
        (403, 1, "answered 403 Forbidden\nIf it is private, pass --secret"),
        (404, 1, "answered 404"),
        (429, 3, "answered 429"),
        (500, 3, "answered 500"),
        (b"a login page", 1, f"sha256 {sha256(b'a login page')}, not {sha256(GOOD)}"),
        (half, 4, "without sending complete message body"),
        (lambda request: time.sleep(1), 3, "sent nothing"),
        (lambda request: None, 3, "disconnected"),
        (trickle, 1, "less than 1000 bytes a second"),
    ],
    ids=["403", "404", "429", "500", "wrong bytes", "half", "silence", "hang-up", "trickle"],
)
def test_a_bad_answer_is_retried_if_it_may_pass_and_yields_to_a_mirror(project, web, answer, tries, words):
    url = web.serve("/up/a.tgz", answer)
    with pytest.raises(BuildError) as error:
        fetch(project, by_url(url))
    assert f"a: cannot fetch {url}" in str(error.value)
    assert words in str(error.value)
    assert (len(web.requests), cached_files()) == (tries, [])

    web.requests.clear()
    web.serve("/mirror/a.tgz", GOOD)
    project.write("hpcbuild.toml", f'[mirrors]\n"{web.url}/up/" = ["{web.url}/gone/", "{web.url}/mirror/"]')
    assert (fetch(project, by_url(url)) / "a.tgz").read_bytes() == GOOD
    assert web.requests == ["/up/a.tgz", "/gone/a.tgz", "/mirror/a.tgz"]


def test_a_busy_server_is_given_the_time_that_it_asks_for(project, web):
    busy, notes = in_turn(lambda r: reply(r, 429, Retry_After=1), lambda r: reply(r, 500), whole), []
    assert (fetch(project, by_url(web.serve("/a.tgz", busy)), info=notes.append) / "a.tgz").read_bytes() == GOOD
    assert [info.partition("answered ")[2] for info in notes[1:]] == [
        "429 Too Many Requests; trying again in 1 s",
        "500 Internal Server Error; trying again in 0 s",
    ]


@pytest.mark.parametrize("is_pinned", [True, False])
def test_half_a_file_is_resumed(project, web, is_pinned):
    seen = []
    url = web.serve("/a.tgz", in_turn(half, rest))
    directory = fetch(
        project, by_url(url) if is_pinned else f'{{ url = "{url}" }}', meter=lambda *args: seen.append(args)
    )
    assert (directory / "a.tgz").read_bytes() == GOOD
    assert seen[-1] == ("a", len(GOOD), len(GOOD))
    assert [size for _, size, _ in seen] == sorted(size for _, size, _ in seen)


def test_an_interrupted_run_is_resumed_by_the_next(project, web):
    def interrupt(name, size, total):
        if size == 50_000:
            raise KeyboardInterrupt

    source = by_url(web.serve("/a.tgz", in_turn(half, rest)))
    with pytest.raises(KeyboardInterrupt):
        fetch(project, source, meter=interrupt)
    assert (fetch(project, source) / "a.tgz").read_bytes() == GOOD
    assert list((Cache.locate().root / "partial").iterdir()) == []


def test_a_wrong_first_half_is_not_held_against_the_server(project, web):
    answers = in_turn(lambda r: reply(r, 200, b"x" * 9, len(GOOD)), rest, whole)
    assert (fetch(project, by_url(web.serve("/a.tgz", answers))) / "a.tgz").read_bytes() == GOOD


def test_the_hosts_proxy_is_used(project, web, monkeypatch):
    web.serve("http://upstream.invalid/a.tgz", GOOD)
    monkeypatch.setenv("http_proxy", web.url)
    assert (fetch(project, by_url("http://upstream.invalid/a.tgz")) / "a.tgz").read_bytes() == GOOD


def test_several_processes_fetch_a_source_once(project, web):
    def slow(request):
        time.sleep(1)
        whole(request)

    project.image(f'[components.a]\nbuild = "make"\nsource = {by_url(web.serve("/a.tgz", slow))}')
    script = "from tests.support.fetching import fetch_app; print(fetch_app())"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=env) for _ in range(3)]
    [directory] = {run.communicate()[0].decode().strip() for run in runs}
    assert ([run.returncode for run in runs], web.requests) == ([0, 0, 0], ["/a.tgz"])
    assert (project.root / directory / "a.tgz").read_bytes() == GOOD


def basic(user):
    return f"Basic {b64encode(f'{user}:{TOKEN}'.encode()).decode()}"


@pytest.mark.parametrize(
    ("name", "content", "header"),
    [
        ("HTTP_AUTH_TOKEN_127.0.0.1", f"{TOKEN}\n", f"Bearer {TOKEN}"),
        ("HTTP_AUTH_HEADER_127.0.0.1", f"token {TOKEN}", f"token {TOKEN}"),
        ("netrc", f"machine 127.0.0.1 login me password {TOKEN}", basic("me")),
    ],
)
def test_a_secret_reaches_its_host_and_no_other(project, web, name, content, header):
    def private(request):
        elsewhere = f"http://localhost:{web.server_port}/storage"
        reply(request, 302, Location=elsewhere) if request.headers["Authorization"] == header else reply(request, 401)

    web.serve("/storage", lambda request: reply(request, 400) if request.headers["Authorization"] else whole(request))
    source = by_url(web.serve("/a.tgz", private))
    with pytest.raises(BuildError, match="answered 401"):
        fetch(project, source)
    credentials = Credentials.parse([f"id={name},src={project.write('secret', content)}"], [])
    assert (fetch(project, source, credentials) / "a.tgz").read_bytes() == GOOD


def test_a_private_package_index(project, web, monkeypatch):
    def guarded(body):
        allowed = basic("me")
        return lambda r: (
            reply(r, 200, body, Content_Type="text/html") if r.headers["Authorization"] == allowed else reply(r, 401)
        )

    web.serve("/simple/mine/", guarded(b'<a href="/mine-1.0.tar.gz">mine-1.0.tar.gz</a>'))
    web.serve("/mine-1.0.tar.gz", guarded(GOOD))
    monkeypatch.setenv("CONF", f"[global]\nindex-url = {web.url.replace('//', f'//me:{TOKEN}@')}/simple")
    credentials = Credentials.parse(["id=pip.conf,env=CONF"], [])
    with pytest.raises(BuildError) as error:
        fetch(project, f'{{ pypi = "mine==1.0", sha256 = "{sha256(b"other")}" }}', credentials)
    assert TOKEN not in str(error.value)
    assert (fetch(project, '{ pypi = "mine==1.0" }', credentials) / "package").read_bytes() == GOOD


def test_private_git_over_http(project, git, web, monkeypatch):
    git.commit("repo", {"a": "1"})
    source = f'{{ git = "{http_git(web, git, "repo", basic("x-access-token"))}", ref = "main" }}'
    with pytest.raises(BuildError, match="pass --ssh or --secret"):
        fetch(project, source)
    monkeypatch.setenv("GIT_AUTH_TOKEN", TOKEN)
    assert (fetch(project, source, Credentials.parse(["id=GIT_AUTH_TOKEN"], [])) / "a").read_text() == "1"


def test_private_git_over_ssh(project, git, tmp_path, monkeypatch):
    git.commit("repo", {"a": "1"})
    with ssh_server(tmp_path) as (port, key, client):
        monkeypatch.setenv("GIT_SSH_COMMAND", client)
        source = f'{{ git = "ssh://git@127.0.0.1:{port}{git.root}/repo", ref = "main" }}'
        with pytest.raises(BuildError, match="pass --ssh or --secret"):
            fetch(project, source)
        assert (fetch(project, source, Credentials.parse([], [f"default={key}"])) / "a").read_text() == "1"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--secret", TOKEN], "Never give the value itself"),
        (["--secret", "id=token,env=HOME"], "no source would use the secret 'token'"),
        (["--secret", "id=netrc,src=gone"], "cannot read the file of the secret netrc"),
        (["--secret", "id=netrc,src=bad"], "the secret netrc cannot be read"),
        (["--secret", "id=pip.conf,src=bad"], "a pip.conf cannot be read"),
        (["--secret", "id=GIT_AUTH_TOKEN,env=UNSET"], "is not set"),
        (["--ssh", "default=gone"], "there is no"),
    ],
)
def test_bad_credentials_are_refused_and_never_shown(project, flags, words):
    project.write("bad", TOKEN)
    message = project.refused("build", *flags)
    assert words in message
    assert TOKEN not in message


def test_the_cache_is_shown_and_pruned_but_never_while_in_use(project, web):
    old, new = (fetch(project, f'{{ url = "{web.serve(f"/{name}", GOOD)}" }}') for name in ("old", "new"))
    os.utime(old.parent, (0, 0))
    mine = project.write(Cache.locate().root / "mine", "not the cache's")
    assert project.run("cache", "--json").json["parts"][0]["entries"] == 2
    with Cache.locate().in_use():
        assert "another hpcbuild is using the cache" in project.run("cache", "prune", code=3).err
    assert project.run("cache", "prune", "--json").json["removed_bytes"] >= len(GOOD)
    assert (old.exists(), new.exists()) == (False, True)
    project.run("cache", "prune", "--older-than", "0")
    assert cached_files() == [mine]
