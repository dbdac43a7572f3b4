"""Runs the tutorial step by step. This is the main path from an image file to a tagged image."""

import json
import secrets

from tests.support.pages import commands, files

SOLVER = "/usr/local/solver/bin/solver"


def test_tutorial_produces_a_tested_image(project, docker, monkeypatch):
    init, *remaining = commands("tutorial")
    project.run(*init)
    project.root /= init[1]
    monkeypatch.chdir(project.root)
    for path, text in files("tutorial").items():
        project.write(path, text)
    namespace = f"hpcbuild-test-{secrets.token_hex(4)}"  # avoids overwriting the user's tags
    tag = f"{namespace}/app:cuda12.9-sm70-80"
    docker.images.append(tag)
    settings = (project.root / "hpcbuild.toml").read_text() + f'registry = "{namespace}"\n'
    project.write("hpcbuild.toml", settings + 'network = "host"\n' * bool(docker.network))

    results = {}
    for command, *arguments in remaining:
        arguments = [tag if argument.startswith("app:") else argument for argument in arguments]
        results[command] = project.run(
            command, *arguments, *(docker.base_flags if command == "build" else ()), "--json"
        ).json

    [image] = results["build"]["images"]
    assert (image["tags"], image["audit"]["findings"]) == ([tag], [])
    assert json.loads(docker("inspect", "--format={{json .Config.Labels}}", tag))["hpcbuild.sm"] == "70,80"
    for checks in (image["checks"], results["test"]["checks"]):
        passed = {check["name"] for check in checks if check["status"] == "passed"}
        assert passed >= {
            "solver: two ranks",
            "openmpi: CUDA support",
            "ucx: CUDA modules",
            "mpi4py: two ranks over UCX",
        }
    [solver] = [file for file in results["audit"]["files"] if file["path"] == SOLVER]
    assert (solver["cubins"], solver["runs"]) == (["70", "80"], {"90": "jit"})
    assert docker.sh(tag, "command -v gcc nvcc cmake mpicc; find /usr/local -name '*.h' -o -name '*.a'") == ""
