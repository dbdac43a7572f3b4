"""The tutorial, as a reader follows it. This is the main path from an image file to a tag."""

import json
import secrets

from tests.support.pages import commands, files

SOLVER = "/usr/local/solver/bin/solver"


def test_it_ends_with_a_tested_image(project, docker, monkeypatch):
    init, *later = commands("tutorial")
    project.run(*init)
    project.root /= init[1]
    monkeypatch.chdir(project.root)
    for path, text in files("tutorial").items():
        project.write(path, text)
    team = f"hpcbuild-test-{secrets.token_hex(4)}"  # so that no tag of the user's own is taken
    tag = f"{team}/app:cuda12.9-sm70-80"
    docker.images.append(tag)
    settings = (project.root / "hpcbuild.toml").read_text() + f'registry = "{team}"\n'
    project.write("hpcbuild.toml", settings + 'network = "host"\n' * bool(docker.network))

    said = {}
    for command, *words in later:
        words = [tag if word.startswith("app:") else word for word in words]
        said[command] = project.run(command, *words, *(docker.base_flags if command == "build" else ()), "--json").json

    [image] = said["build"]["images"]
    assert (image["tags"], image["audit"]["findings"]) == ([tag], [])
    assert json.loads(docker("inspect", "--format={{json .Config.Labels}}", tag))["hpcbuild.sm"] == "70,80"
    for checks in (image["checks"], said["test"]["checks"]):
        passed = {check["name"] for check in checks if check["status"] == "passed"}
        assert passed >= {
            "solver: two ranks",
            "openmpi: CUDA support",
            "ucx: CUDA modules",
            "mpi4py: two ranks over UCX",
        }
    [solver] = [file for file in said["audit"]["files"] if file["path"] == SOLVER]
    assert (solver["cubins"], solver["runs"]) == (["70", "80"], {"90": "jit"})
    assert docker.sh(tag, "command -v gcc nvcc cmake mpicc; find /usr/local -name '*.h' -o -name '*.a'") == ""
