"""HPCCM's blocks, less their faults."""

import re
import subprocess
from types import SimpleNamespace

import hpccm.building_blocks
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbuild.render.graph.hpccm_blocks import hpccm_scope
from hpcbuild.render.rendering import render
from hpcbuild.util.quoting import command

IMPORTS = "from hpccm.building_blocks import *\nfrom hpccm.primitives import *"


def rendered(project, build, **fields):
    project.recipe("tool", build, IMPORTS, **fields)
    project.image("components = { tool = {} }")
    return render(project.plan())


@given(st.lists(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])), min_size=1, max_size=5))
def test_any_text_arrives_as_one_word(words):
    line = command("printf", "%s\\0", *words)
    assert "{{" not in line
    arrived = subprocess.check_output(["sh", "-c", f"NL='\n'\n{line}"])
    assert arrived.decode().split("\0")[:-1] == words


def test_a_failed_step_ends_a_singularity_script(project):
    script = rendered(project, "[shell(commands=['false && true', 'echo reached'])]").shell_script_of("tool")[1]
    done = subprocess.run(
        ["sh", "-e"], input=script.replace(". /hpcbuild/step.sh", ":"), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")


def test_environment_is_resolved_whatever_its_order(project):
    text = rendered(project, "[environment(variables={'ROOT': '/a b', 'BIN': '$ROOT/bin', 'X': '/x:$X'})]").text
    assert 'BIN="/a b/bin"' in text
    assert 'X="/x${X:+:$X}"' in text


def test_the_job_count_and_the_work_folder_are_ours(project):
    build = "[generic_autotools(package=b.folder_of('x') + '/x.tar.gz', prefix=b.prefix)]"
    stage = rendered(project, build, extra_sources="{'x': Inline({'x.tar.gz': ''})}").shell_script_of("tool")[1]
    assert 'make -j"$JOBS"' in stage
    assert "/var/tmp" not in stage


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ("[ucx()]", "a step downloads, and steps have no network"),
        ("[user(user='me')]", "has no place in a component's stage"),
        ("[shell(commands=['true'], _arguments='--mount=x')]", "only one format can honour"),
        ("[1 / 0]", "recipes/tool.py:4: ZeroDivisionError"),
    ],
)
def test_what_would_vanish_or_go_unverified_is_an_error(project, build, message):
    project.recipe("tool", build, IMPORTS)
    project.image("components = { tool = {} }")
    assert message in project.refused("render", "app")


ARCHIVE = "b.folder_of('x') + '/x.tar.gz'"
ARGUMENTS = {
    **dict.fromkeys(("generic_autotools", "generic_build", "generic_cmake"), f"package={ARCHIVE}"),
    **dict.fromkeys(("intel_psxe", "pgi"), f"tarball={ARCHIVE}"),
    "pip": "requirements=b.folder_of('x') + '/requirements.txt'",
}


# scif is no way to install anything, but a section that only Singularity has.
@pytest.mark.parametrize("block", sorted({*hpccm.building_blocks.__all__} - {"scif"}))
def test_a_recipe_can_use_any_building_block(project, block):
    arguments = ARGUMENTS.get(block, "ospackages=['bc']" if block in ("apt_get", "packages", "yum") else "")
    build = f"[{block}(eula=True, prefix=b.prefix, {arguments})]"
    script = rendered(project, build, network="True", extra_sources="{'x': Inline({'x': ''})}").shell_script_of("tool")[
        1
    ]
    with hpccm_scope():
        names = {
            **vars(hpccm.building_blocks),
            "b": SimpleNamespace(prefix="/usr/local/tool", folder_of="/hpcbuild/src/tool.{}".format),
        }
        by_hpccm = str(eval(build, names)[0])
    instructions = re.findall(r"(?m)^RUN (.*)", by_hpccm.replace("\\\n", "").replace("$(nproc)", '"$JOBS"'))
    assert instructions
    ours = " ".join(script.replace("\\\n", "").split())
    assert [line for line in instructions if " ".join(line.split()) not in ours] == []
