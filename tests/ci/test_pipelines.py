"""Validates the generated pipelines, and runs their shell steps against a real registry with a stand-in GPU."""

import json
import os
import secrets
import shlex
import subprocess
import sys

import pytest
import yaml

from hpcbuild.cli.ci_logs import collapsed_section
from tests.support.daemons import CONTAINERD_STORE, empty_daemon
from tests.support.interface import assert_matches_interface, key_paths
from tests.support.linters import lint
from tests.support.samples import AWKWARD
from tests.support.stand_ins.gpu.machine import StandInMachine
from tests.support.workspace import CHECKOUT

SERVICES = ("github", "gitlab", "codebuild")
COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA", "CODEBUILD_RESOLVED_SOURCE_VERSION")
DIGEST = "sha256:" + "a" * 64


def parse_jobs(service, text):
    """Return each job's name, variables and scripts, in the order in which the jobs run."""
    data = yaml.safe_load(text)
    if service == "github":
        return [(name, {}, [s["run"] for s in job["steps"] if "run" in s]) for name, job in data["jobs"].items()]
    if service == "gitlab":
        setup = data[".hpcbuild"]["before_script"]
        return [(name, {}, [*setup, *job["script"]]) for name, job in data.items() if "script" in job]
    commands = [command for phase in data["phases"].values() for command in phase["commands"]]
    return [(task["identifier"], task["env"]["variables"], commands) for task in data["batch"]["build-graph"]]


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("settings", ["", 'registry = "registry.example.com/team"'])
def test_pipeline_is_valid_and_user_values_are_quoted(project, service, settings):
    project.write("hpcbuild.toml", settings)
    value = f"env.A={AWKWARD} ${{{{ github.token }}}}: #a\u2028b\x85c\u2029d"
    project.run(
        "ci", service, "mpi-cuda", "hugectr-sok", "--sm", "V100", "--sm", "80,90", "--set", value, "-o", "a/ci.yml"
    )
    text = (project.root / "a/ci.yml").read_text()
    assert "${{ github.token" not in text
    assert ("HPCBUILD_REGISTRY:?" in text) == (not settings)
    jobs = parse_jobs(service, text)
    assert len(jobs) == 4 * (2 if service == "codebuild" else 3)
    for script in {script for _, _, scripts in jobs for script in scripts}:
        lint("shellcheck", "--shell=sh", "--exclude=SC2016", text=script)
    build = next(script for script in jobs[0][2] if " build " in script)
    assert value in shlex.split(build.replace("\\\n", ""), comments=True)
    if service == "github":
        project.write("actionlint.yaml", "self-hosted-runner: { labels: [gpu] }")
        subprocess.run(["actionlint", "-config-file=actionlint.yaml", "-shellcheck=", "a/ci.yml"], check=True)
    schema = {"github": "github-workflows", "gitlab": "gitlab-ci"}.get(service)
    schema_flag = f"--builtin-schema={schema}" if schema else f"--schemafile={CHECKOUT}/tests/ci/buildspec.json"
    subprocess.run([sys.executable, "-m", "check_jsonschema", schema_flag, "a/ci.yml"], check=True)


@pytest.fixture(scope="module")
def runner(site, tmp_path_factory):
    """One daemon that acts as both the CPU runner and the GPU runner, by disabling and enabling its stand-in GPU."""
    directory = tmp_path_factory.mktemp("runner")
    machine = StandInMachine(directory)
    settings = machine.install()
    (directory / "driver/etc/ld.so.preload").unlink()
    settings["features"] |= CONTAINERD_STORE["features"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", directory, CHECKOUT], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{directory}/bin:{os.environ['PATH']}")
        with empty_daemon(directory, settings) as env:
            patch.undo()
            yield machine, env | {"HPCBUILD_INSTALL": str(next(directory.glob("*.whl"))), "HPCBUILD_BUILDER": "default"}


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.full
def test_pipeline_promotes_only_an_image_that_passed_on_a_gpu(project, docker, registry, runner, service):
    machine, env = runner
    team = f"{registry.host}/{service}"
    project.image(f'base = "{registry.base}"\nchecks = [{{ run = "! grep . /etc/stand-in-fault", gpu = true }}]')
    if service != "github":  # every service has the same install step, so it is tested only once
        (project.root / ".hpcbuild-venv").symlink_to(sys.prefix)
    env = os.environ | env | dict.fromkeys(COMMIT_VARIABLES, secrets.token_hex(20)) | {"HPCBUILD_REGISTRY": team}
    build, *later_jobs = parse_jobs(service, project.run("ci", service, "app", *docker.network).out)

    def run(*jobs):
        for _, variables, scripts in jobs:
            for script in scripts:
                if "-m venv" in script and (project.root / ".hpcbuild-venv/bin/hpcbuild").exists():
                    continue
                strict = [] if service == "codebuild" else ["-e"]
                completed = subprocess.run(
                    ["bash", *strict, "-c", script], env=env | variables, capture_output=True, text=True
                )
                if completed.returncode:
                    return completed.returncode, completed.stderr
        return 0, ""

    machine.set(way="none")
    assert run(build) == (0, "")
    out, release = project.root / "hpcbuild-out", f"{team}/app:latest"
    assert json.loads((out / "sbom.cdx.json").read_text())["bomFormat"] == "CycloneDX"
    assert "<skipped" in (out / "build.xml").read_text()
    assert (run(*later_jobs)[0], registry.digest(release)) == (3, None)
    machine.set(fault="a wrong result")
    assert (run(*later_jobs)[0], registry.digest(release)) == (1, None)
    machine.set()
    assert run(*later_jobs) == (0, "")
    assert (out / "candidate").read_text().strip().endswith(f"@{registry.digest(release)}")
    assert 'failures="0" errors="0" skipped="0"' in (out / "gpu.xml").read_text()
    assert "`pushed`" in (out / "summary.md").read_text()


@pytest.mark.full
def test_promote_without_a_report_runs_the_checks_locally(project, docker, registry, runner, monkeypatch):
    machine, env = runner
    project.image(f'base = "{registry.base}"\nchecks = [{{ run = "nvidia-smi", gpu = true }}]')
    docker.images.append(f"{registry.host}/here:1")
    candidate = project.run("build", "app", "--push", "--tag", docker.images[-1]).out.strip()
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    machine.set(way="none")
    project.run("promote", candidate, "stable", code=3)
    machine.set()
    release = f"{registry.host}/released/here:stable"
    assert project.run("promote", candidate, release).out == f"{release}@{candidate.partition('@')[2]}\n"
    assert registry.digest(f"{registry.host}/here:stable") is None
    assert_matches_interface(
        "promote-json", key_paths("promote", project.run("promote", candidate, release, "--json").json)
    )


PASSING_REPORT = {"digests": [DIGEST], "require_gpu": True, "gpus": [{}], "checks": [{"name": "a", "status": "passed"}]}


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"digests": ["sha256:" + "b" * 64]}, 1, f"expected {DIGEST}, but the report is for sha256:{'b' * 64}"),
        ({"require_gpu": False}, 1, "is the report of a run without --require-gpu"),
        ({"checks": [{"name": "a", "status": "skipped"}]}, 1, "a (skipped)"),
        ({"checks": [{"name": "a", "status": "failed"}]}, 1, "a (failed)"),
        ({"checks": None}, 2, "is not a report"),
    ],
)
def test_promote_requires_a_passing_gpu_report_for_the_same_digest(project, monkeypatch, change, code, message):
    monkeypatch.setenv("PATH", "")
    report = project.write("report.json", json.dumps(PASSING_REPORT | change))
    assert message in project.run("promote", f"registry.example.com/a@{DIGEST}", "1", "--report", report, code=code).err
    assert "is not of the form REF@DIGEST" in project.rejected("promote", "registry.example.com/a:candidate", "1")


def test_gitlab_log_is_a_collapsed_section(monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.setenv("GITLAB_CI", "true")
    start, log, end, _ = collapsed_section("done ucx", "a line\n").split("\n")
    mark = start.removeprefix("\033[0Ksection_start:").removesuffix("[collapsed=true]\r\033[0Kdone ucx")
    assert (log, end) == ("a line", f"\033[0Ksection_end:{mark}\r\033[0K")
