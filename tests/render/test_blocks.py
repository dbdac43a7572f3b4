"""Tests the conversion of HPCCM blocks to steps, which avoids the defects of HPCCM's own output."""

import re
import subprocess
from types import SimpleNamespace

import hpccm.building_blocks
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbuild.model.hpccm_scope import hpccm_scope
from hpcbuild.render.rendering import render
from hpcbuild.util.quoting import command

IMPORTS = "from hpccm.building_blocks import *\nfrom hpccm.primitives import *"


def render_recipe(project, build, **fields):
    project.recipe("tool", build, IMPORTS, **fields)
    project.image("components = { tool = {} }")
    return render(project.plan())


@given(st.lists(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])), min_size=1, max_size=5))
def test_quoting_passes_any_string_as_one_argument(arguments):
    line = command("printf", "%s\\0", *arguments)
    assert "{{" not in line
    received = subprocess.check_output(["sh", "-c", f"NL='\n'\n{line}"])
    assert received.decode().split("\0")[:-1] == arguments


def test_failed_step_stops_a_singularity_script(project):
    script = render_recipe(project, "[shell(commands=['false && true', 'echo reached'])]").component_script("tool")[1]
    result = subprocess.run(
        ["sh", "-e"], input=script.replace(". /hpcbuild/step.sh", ":"), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")


def test_environment_variables_are_expanded_in_any_order(project):
    text = render_recipe(project, "[environment(variables={'ROOT': '/a b', 'BIN': '$ROOT/bin', 'X': '/x:$X'})]").text
    assert 'BIN="/a b/bin"' in text
    assert 'X="/x${X:+:$X}"' in text


def test_blocks_use_the_job_count_and_work_directory_of_hpcbuild(project):
    build = "[generic_autotools(package=b.directory_of('x') + '/x.tar.gz', prefix=b.prefix)]"
    script = render_recipe(project, build, extra_sources="{'x': Inline({'x.tar.gz': ''})}").component_script("tool")[1]
    assert 'make -j"$JOBS"' in script
    assert "/var/tmp" not in script


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ("[ucx()]", "a build step downloads a file, but build steps have no network access"),
        ("[user(user='me')]", "an object of type user, which is not a supported build step"),
        ("[shell(commands=['true'], _arguments='--mount=x')]", "only one output format supports"),
        ("[1 / 0]", "recipes/tool.py:4: ZeroDivisionError"),
    ],
)
def test_unsupported_steps_and_unverified_downloads_are_rejected(project, build, message):
    project.recipe("tool", build, IMPORTS)
    project.image("components = { tool = {} }")
    assert message in project.rejected("render", "app")


ARCHIVE = "b.directory_of('x') + '/x.tar.gz'"
REQUIRED_ARGUMENTS = {
    **dict.fromkeys(("generic_autotools", "generic_build", "generic_cmake"), f"package={ARCHIVE}"),
    **dict.fromkeys(("intel_psxe", "pgi"), f"tarball={ARCHIVE}"),
    "pip": "requirements=b.directory_of('x') + '/requirements.txt'",
}


# scif does not install software. It creates a section that only Singularity supports.
@pytest.mark.parametrize("block", sorted({*hpccm.building_blocks.__all__} - {"scif"}))
def test_recipe_can_use_any_building_block(project, block):
    arguments = REQUIRED_ARGUMENTS.get(block, "ospackages=['bc']" if block in ("apt_get", "packages", "yum") else "")
    build = f"[{block}(eula=True, prefix=b.prefix, {arguments})]"
    rendering = render_recipe(project, build, network="True", extra_sources="{'x': Inline({'x': ''})}")
    script = rendering.component_script("tool")[1]
    with hpccm_scope():
        names = {
            **vars(hpccm.building_blocks),
            "b": SimpleNamespace(prefix="/usr/local/tool", directory_of="/hpcbuild/src/tool.{}".format),
        }
        hpccm_output = str(eval(build, names)[0])
    instructions = re.findall(r"(?m)^RUN (.*)", hpccm_output.replace("\\\n", "").replace("$(nproc)", '"$JOBS"'))
    assert instructions
    normalized_script = " ".join(script.replace("\\\n", "").split())
    assert [line for line in instructions if " ".join(line.split()) not in normalized_script] == []
