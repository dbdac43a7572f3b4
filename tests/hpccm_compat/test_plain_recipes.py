"""Tests of plain HPCCM recipes, which use `Stage0 += ...`."""

import json
import re
import secrets
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

from hpcbuild.model.distros import DISTROS
from hpcbuild.model.sources import Pypi
from hpcbuild.sources.pypi import fetch_release
from tests.hpccm_compat.reference import BASE, python
from tests.support.fleet import ROOTS_PODMAN

RENDER_SINGULARITY = ("render", "recipe.py", "--format", "singularity")


def test_hpccm_example_recipes_render_as_they_do_with_hpccm(project):
    fetch_release(Pypi("hpccm", version("hpccm")), DISTROS["debian12"], "x86_64", project.root / "hpccm.tar.gz")
    with tarfile.open("hpccm.tar.gz") as archive:
        archive.extractall(filter="data")
    rendered = 0
    for recipe in sorted(project.root.glob("hpccm-*/recipes/**/*.py")):
        hpccm = [Path(sys.executable).with_name("hpccm"), "--recipe", recipe]
        reference = subprocess.run(hpccm, cwd=recipe.parent, capture_output=True, text=True)
        if reference.returncode or not reference.stdout.strip():
            continue
        rendered += 1
        outcome = project.run("render", recipe)
        assert outcome.out.strip() == reference.stdout.strip()
        assert not re.search("ignores|must be a list|installs packages with|not found|a space", outcome.err), recipe
        definition = project.run("render", recipe, "--format", "singularity").out
        assert len(re.findall(r"^Stage: ", definition, re.M)) == len(re.findall(r"^FROM ", reference.stdout, re.M))
    assert rendered >= 17
    for name, arguments in {"script": ["--linux=ubuntu"], "jupyter": ["--notebook=notebook.ipynb"]}.items():
        [script] = project.root.glob(f"hpccm-*/recipes/*/{name}.py")
        flags = [f"--script-arg={argument}" for argument in arguments]
        assert project.run("render", script, *flags).out == python(script, *arguments)


def test_recipe_runs_without_the_slow_imports_of_the_command_line(project):
    project.write("recipe.py", f"import sys\nassert not {{'pydantic', 'typer'}} & sys.modules.keys()\n{BASE}")
    project.run("render", "recipe.py")


def test_recipe_receives_userargs_and_every_sm_list_format(project):
    project.write("recipe.py", f"import json\n{BASE}Stage0 += raw(docker=json.dumps(USERARG))")
    text = project.run("render", "recipe.py", "--sm", "A100,V100", "--userarg", "a=b=c d", "--userarg=sm_torch=own").out
    assert json.loads(re.search(r"^\{.*", text, re.M)[0]) == {
        "a": "b=c d",
        "sm": "70,80",
        "sm_semicolons": "70;80",
        "sm_cmake": "70-real;80",
        "sm_gencode": " ".join(
            f"-gencode=arch=compute_{code}" for code in ("70,code=sm_70", "80,code=sm_80", "80,code=compute_80")
        ),
        "sm_torch": "own",
    }
    assert text.endswith('LABEL hpcbuild.sm="70,80"\n')


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (f"{BASE}Stage0 += opnmpi()", [], "recipe.py:2: NameError"),
        (f"{BASE}if", [], "recipe.py:2: SyntaxError"),
        ("import os; os._exit(0)", [], "the recipe exited unexpectedly"),
        ("pass", [], "does not define any stages"),
        (BASE, ["--userarg", "a"], "invalid --userarg 'a'\nUse the form KEY=VALUE"),
        (BASE, ["--base", "debian:12"], "apply only to image files"),
        (
            "Stage0 += baseimage(image='nvidia/cuda:13.0.0-devel-ubuntu24.04')",
            ["--sm", "70"],
            "no longer supports SM 70",
        ),
    ],
)
def test_invalid_input_is_rejected(project, text, flags, message):
    project.write("recipe.py", text)
    assert message in project.rejected("render", "recipe.py", *flags)


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf /tmp",
        "rm -rf /var/tmp/",
        "apt-get clean && rm -rf /var/lib/apt/lists/* /tmp/*",
        'rm -rf "/var/tmp"/build-*',
        "rm -rf /var/{cache,tmp}/*",
        "cd /var/tmp; sudo /bin/rm -r ./*",
        "find /tmp -mindepth 1 -delete",
        "sh -c 'rm -rf /tmp/.[a-z]*'",
    ],
)
def test_step_that_would_delete_host_files_is_rejected(project, command):
    project.write("recipe.py", f"{BASE}Stage0 += shell(commands=[{command!r}])")
    assert "delete the host's files" in project.rejected(*RENDER_SINGULARITY)
    assert project.run("render", "recipe.py").err == ""


@pytest.mark.parametrize(
    ("step", "warning"),
    [
        ("shell(commands=['rm -rf /var/tmp/own /tmp/own/*'])", "shares /tmp and /var/tmp"),
        ("shell(commands=['rm -rf /opt/tmp/* /tmpfiles'])", None),
        ("user(user='me')", "recipe.py:2: Singularity drops this user()"),
        ("workdir(directory='/srv')", "drops this workdir()"),
        ("raw(docker='EXPOSE 80')", "drops this raw()"),
        ("shell(commands=['true'], _arguments='--network=none')", "_arguments"),
    ],
)
def test_other_tmp_usage_and_dropped_steps_produce_warnings(project, step, warning):
    project.write("recipe.py", f"{BASE}Stage0 += {step}")
    err = project.run(*RENDER_SINGULARITY).err
    assert warning in err if warning else err == ""


THREE_STAGES = """
Stage0 += baseimage(image=USERARG['base'], _distro='ubuntu22')
Stage0 += copy(src='kernels.so', dest='/var/tmp/')
Stage0 += shell(commands=['mkdir /opt/own && cp /var/tmp/kernels.so /opt/own/', 'touch /tmp/' + USERARG['mark']])
Stage0 += shell(commands=[USERARG.get('step', 'true'), 'true'])

Stage1 += baseimage(image=USERARG['base'], _as='middle', _distro='ubuntu22')
Stage1 += copy(_from='0', src='/opt/own', dest='/opt/own')

Stage2 = Stage()
Stage2 += baseimage(image='middle', _distro='ubuntu22')
Stage2 += shell(commands=['echo %s >/opt/own/sm' % USERARG['sm']])
Stage2 += shell(commands=['grep 0 /opt/own/sm'], _test=True)
"""


@pytest.mark.parametrize("engine", ["docker", ROOTS_PODMAN, "apptainer"])
@pytest.mark.full("engines")
def test_plain_recipe_is_built_audited_and_tested(fleet, binaries, engine):
    seat, marker = fleet.seat(engine), f"hpcbuild-{secrets.token_hex(8)}"
    seat.write("recipe.py", THREE_STAGES)
    seat.write("kernels.so", (binaries / "gpu/lz4.so").read_bytes())
    flags = ["--engine", engine, f"--userarg=base={fleet.registry.base}", f"--userarg=mark={marker}"]
    fleet.site.images.append("recipe:sm70-80")
    build = ["build", "recipe.py", "--network=host", *flags]
    [name] = seat.run(*build, "--sm", "70,80").out.split()
    assert name == ("recipe_sm70-80.sif" if engine == "apptainer" else "recipe:sm70-80")
    assert seat.start(name, "cat", "/opt/own/sm") == "70,80\n"
    assert "passed  grep 0 /opt/own/sm" in seat.run("test", "recipe.py", "--sm", "70,80", *flags).out
    assert not Path("/tmp", marker).exists()
    assert "/opt/own/kernels.so: no code for SM 90" in seat.run(*build, "--sm", "90", code=1).err
    failed = seat.run(*build, "--sm", "80", "--userarg=step=false && true", code=4)
    assert "stage0 failed" in failed.err


SCRIPT = """
import hpccm
from hpccm.primitives import baseimage, copy, shell

if __name__ == '__main__':
    stage = hpccm.Stage()
    stage += baseimage(image=open('base.txt').read())
    stage += copy(src='data/greeting', dest=f'{hpccm.config.g_wd}/greeting')
    stage += shell(commands=[f'cat {hpccm.config.g_wd}/greeting >>/greeting'])
    stage += shell(commands=['grep hello /greeting'], _test=True)
    print(stage)
"""


@pytest.mark.parametrize("engine", ["docker", "apptainer"])
@pytest.mark.full("engines")
def test_script_is_built_with_files_from_the_current_directory(fleet, engine):
    seat = fleet.seat(engine)
    seat.write("recipes/script.py", SCRIPT)
    seat.write("base.txt", fleet.registry.base)
    seat.write("data/greeting", "hello\n")
    outcome = seat.build(image="recipes/script.py")
    assert "passed  grep hello /greeting" in outcome.err
    assert seat.start(outcome.tag, "cat", "/greeting") == "hello\n"
