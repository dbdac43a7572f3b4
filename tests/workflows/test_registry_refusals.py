"""Real clients and a real registry, behind a proxy that refuses requests as hosted registries do."""

import hashlib
import json
import secrets
import urllib.request

import pytest

from hpcbuild.engines.registry import Registry
from hpcbuild.util.errors import BuildError
from tests.support.registry import DOCKER_MANIFEST_TYPE, HELLO_CHECKS
from tests.support.registry_proxy import NO_REPOSITORY, REFUSALS, UNAVAILABLE, Refusal, registry_proxy
from tests.support.samples import MAKE, custom_component
from tools.testbed.programs import install_program

pytestmark = pytest.mark.full("registry")
RATE_LIMIT_HINT = "rate limit was reached. Log in to it, or pull through a registry mirror"


@pytest.fixture
def proxy(project, docker, registry, monkeypatch):
    monkeypatch.setattr("hpcbuild.engines.registry_errors.RETRY_DELAYS", (0, 0))
    with registry_proxy(registry.host) as server:
        project.write("hpcbuild.toml", f'registry = "{server.team}"')
        project.image(f'base = "{registry.base}"')
        # Once Docker has seen the base's layer on this host, it mounts the layer instead of uploading it for each test.
        docker("tag", registry.base, base := f"{server.host}/debian:12")
        docker("push", base)
        docker("image", "rm", base)
        server.forwarded.clear()
        server.digest = lambda name: registry.digest(f"{server.team}/{name}".replace(server.host, registry.host))
        yield server
        docker.images += docker("images", "--format={{.Repository}}:{{.Tag}}", f"{server.team}/*").split()


@pytest.fixture(params=["buildx", "skopeo"])
def client(request, project, proxy, monkeypatch):
    """The only registry client that hpcbuild finds."""
    if request.param == "skopeo":
        install_program("skopeo")
        allow_plain_http(project.root / "home", proxy)
        project.write("home/.config/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')
        monkeypatch.setenv("HOME", str(project.root / "home"))
    monkeypatch.setattr(Registry, "connect", lambda engine=None: Registry(request.param))
    return Registry(request.param)


def allow_plain_http(home, *proxies):
    entries = [f'[[registry]]\nlocation = "{proxy.host}"\ninsecure = true\n' for proxy in proxies]
    (directory := home / ".config/containers/registries.conf.d").mkdir(parents=True, exist_ok=True)
    (directory / "proxy.conf").write_text("".join(entries))


def push(project, *flags, code=0):
    return project.run("build", "app", "--push", *project.site.network, *flags, code=code)


def promote(project, candidate, tag, *flags, code=0):
    report = {"digests": [candidate.partition("@")[2]], "require_gpu": True, "checks": []}
    file = project.write("report.json", json.dumps(report | {"gpus": [{"name": "A100", "sm": "80"}]}))
    return project.run("promote", candidate, tag, "--report", file, *flags, code=code)


@pytest.mark.parametrize("status", REFUSALS)
def test_refused_lookup_does_not_stop_a_first_push_or_promotion(project, proxy, client, status):
    proxy.refuse_until_first_upload("app", REFUSALS[status])
    pushed = push(project)
    digest = proxy.digest("app:latest")
    assert pushed.out == f"{proxy.team}/app:latest@{digest}\n"
    assert pushed.err.count("warning: cannot look up") == 1

    proxy.refuse_until_first_upload("released", REFUSALS[status])
    promoted = promote(project, pushed.out.strip(), f"{proxy.team}/released:1", "--json")
    assert (promoted.json["previous"], proxy.digest("released:1")) == (None, digest)
    assert "the previous digest is unknown" in promoted.err

    proxy.refuse_until_first_upload("copy", REFUSALS[status])
    reused = push(project, "--tag={registry}/app:2", "--tag={registry}/copy:2", "--json")
    assert (reused.json["images"][0]["status"], proxy.digest("copy:2")) == ("reused", digest)


def test_candidate_and_result_of_a_promotion_must_be_readable(project, proxy, client):
    candidate = push(project).out.strip()
    proxy.refuse("^(GET|HEAD) .*/manifests/sha256:", REFUSALS[403])
    assert "error: cannot look up" in promote(project, candidate, "stable", code=4).err
    assert proxy.digest("app:stable") is None

    proxy.refuse("^(GET|HEAD) .*/manifests/stable", REFUSALS[403], lambda _: proxy.has_forwarded("^PUT .*/stable"))
    refused = promote(project, candidate, "stable", code=4)
    assert (refused.out, f"error: cannot look up {proxy.team}/app:stable" in refused.err) == ("", True)


def test_promotion_to_another_registry_keeps_the_digest(project, registry, proxy, client):
    candidate = push(project).out.strip()
    with registry_proxy(registry.host) as other:
        allow_plain_http(project.root / "home", proxy, other)
        other.refuse_overwrites()
        promote(project, candidate, f"{other.team}/app:1")
        assert client.digest(f"{other.team}/app:1") == candidate.partition("@")[2]


def test_immutable_tags(project, registry, proxy, client):
    project.image(f'base = "{registry.base}"\nrun = ["head -c 16 /dev/urandom >/salt"]')  # so that a rebuild differs
    proxy.refuse_overwrites()
    first = push(project, "--tag={registry}/app:1").out.strip()
    rebuilt = push(project, "--tag={registry}/app:2", "--no-cache")
    assert rebuilt.out == f"{proxy.team}/app:2@{proxy.digest('app:2')}\n"
    assert proxy.digest("app:2") != proxy.digest("app:1")
    assert f"warning: cannot push {proxy.team}/app:plan-" in rebuilt.err
    assert (
        "does not allow this tag to be overwritten" in push(project, "--tag={registry}/app:1", "--rebuild", code=4).err
    )

    for _ in range(2):  # a pipeline's job may be run again
        promote(project, first, "stable")
    refused = promote(project, rebuilt.out.strip(), "stable", code=4).err
    assert ("does not allow this tag to be overwritten" in refused, "log in" in refused) == (True, False)


def test_repository_that_the_registry_does_not_create(project, proxy):
    proxy.refuse("/app/", NO_REPOSITORY)
    assert "Create the repository" in push(project, code=4).err


def test_server_errors_are_retried(project, proxy, client):
    refused = set()

    def is_first_attempt(request):
        is_first, _ = request not in refused, refused.add(request)
        return is_first

    proxy.refuse("/manifests/", UNAVAILABLE, is_first_attempt)
    pushed = push(project)
    assert "warning" not in pushed.err
    promote(project, pushed.out.strip(), "stable")
    assert proxy.digest("app:stable") == proxy.digest("app:latest")

    proxy.refuse("/manifests/", UNAVAILABLE)
    failed = promote(project, pushed.out.strip(), "stable", code=4).err
    assert ("503 Service Unavailable" in failed, "try again later" in failed, "log in" in failed) == (True, True, False)


@pytest.mark.parametrize(
    "refusal",
    [
        NO_REPOSITORY,
        Refusal(404, "MANIFEST_UNKNOWN", "manifest unknown"),
        Refusal(404, "NOT_FOUND", "artifact team/app:1 not found"),
        Refusal(404, "TAG_EXPIRED", "Tag 1 was deleted or has expired. To pull, revive via time machine"),
    ],
    ids=["ECR", "specification", "Harbor", "Quay"],
)
def test_each_kind_of_404_is_a_missing_image(proxy, client, refusal):
    proxy.refuse("/manifests/", refusal)
    assert client.digest(f"{proxy.team}/app:1") is None


@pytest.mark.parametrize("client", ["skopeo"], indirect=True)
def test_missing_credential_helper_is_not_a_missing_image(project, proxy, client, monkeypatch):
    logins = project.write("auth.json", json.dumps({"credHelpers": {proxy.host: "gone"}}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(logins))
    with pytest.raises(BuildError, match=r'debian:12: Error .* "docker-credential-gone": executable file not found'):
        client.digest(f"{proxy.host}/debian:12")


def test_digest_is_that_of_the_exact_bytes(registry, proxy, client):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url, headers = f"http://{registry.host}/v2/debian/manifests/", {"Content-Type": DOCKER_MANIFEST_TYPE}
    with opener.open(urllib.request.Request(f"{url}12", headers={"Accept": DOCKER_MANIFEST_TYPE})) as response:
        manifest, tag = response.read().replace(b"\n", b"\r\n") + b"\r\n", secrets.token_hex(4)
    opener.open(urllib.request.Request(url + tag, manifest, headers, method="PUT")).close()
    assert client.digest(f"{proxy.host}/debian:{tag}") == f"sha256:{hashlib.sha256(manifest).hexdigest()}"


@pytest.mark.parametrize("what", ["base", "external image", "frontend", "test", "init"])
def test_rate_limit_of_a_pull_is_named(project, docker, registry, proxy, what):
    image = f"{proxy.host}/debian:12"
    argv = ["build", "app", *docker.network]
    if what == "base":
        project.image(f'base = "{image}"')
    elif what == "external image":
        files = f'files."/opt/a" = {{ image = "{image}", path = "/etc/os-release" }}'
        project.image(f'base = "{registry.base}"\n{files}')
    elif what == "frontend":
        argv[1] = project.write("r.py", f"Stage0 += raw(docker='# syntax={image}\\nFROM {registry.base}')")
    elif what == "test":
        argv = ["test", f"{proxy.host}/debian@{registry.digest(registry.base)}", "--engine=docker"]
    else:
        argv = ["init", "new", "--base", image]
    proxy.refuse("/manifests/", REFUSALS[429])
    message = project.run(*argv, code=4).err
    assert (RATE_LIMIT_HINT in message, "Check the" in message) == (True, False), message


def test_rate_limit_of_the_buildkit_image_is_named(project, docker, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path / "buildx"))
    docker("buildx", "create", "--name=mine", "--driver=docker-container", f"--driver-opt=image={proxy.host}/buildkit")
    proxy.refuse("/manifests/", REFUSALS[429])
    assert RATE_LIMIT_HINT in project.run("build", "app", "--builder=mine", code=3).err


def test_rate_limit_of_a_lock_is_named(project, docker, registry, proxy, client):
    image = f"{proxy.host}/debian:12"
    project.image(f'base = "{image}"')
    proxy.refuse("/manifests/", REFUSALS[429])
    assert RATE_LIMIT_HINT in project.run("lock", "app", *docker.network, code=4).err


@pytest.mark.parametrize("engine", ["rootless podman", "apptainer"])
def test_rate_limit_is_named_by_the_other_engines(fleet, proxy, engine):
    seat = fleet.seat(engine)
    allow_plain_http(seat.account.home, proxy)
    seat.write("images/app.toml", f'base = "{proxy.host}/debian:12"')
    proxy.refuse("/manifests/", REFUSALS[429])
    assert RATE_LIMIT_HINT in seat.build(code=4).err


def test_refused_cache_is_a_warning_with_podman(fleet, proxy):
    seat = fleet.seat("rootless podman")
    allow_plain_http(seat.account.home, proxy)
    seat.image(custom_component(seat, "hello", MAKE, checks=HELLO_CHECKS), compilers=True)
    proxy.refuse("^POST ", REFUSALS[403])
    built = seat.build("--cache", f"{proxy.team}/cache")
    [warning] = [line for line in built.err.splitlines() if "cannot export the cache" in line]
    assert (warning.startswith("warning: "), "denied" in warning, seat.has(built.tag)) == (True, True, True)
