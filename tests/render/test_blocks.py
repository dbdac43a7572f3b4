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
from tests.support.samples import AWKWARD, toml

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
    result = subprocess.run(["sh", "-e"], input=script, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")


def test_environment_variables_are_expanded_in_any_order(project):
    text = render_recipe(project, "[environment(variables={'ROOT': '/a b', 'BIN': '$ROOT/bin', 'X': '/x:$X'})]").text
    assert 'BIN="/a b/bin"' in text
    assert 'X="/x${X:+:$X}"' in text


def test_blocks_use_the_work_directory_of_hpcbuild(project):
    build = "[generic_autotools(package=b.directory_of('x') + '/x.tar.gz', prefix=b.prefix)]"
    script = render_recipe(project, build, extra_sources="{'x': Inline({'x.tar.gz': ''})}").component_script("tool")[1]
    assert "make -j$(nproc)" in script
    assert "/var/tmp" not in script


@pytest.mark.parametrize(
    ("build", "message"),
    [
        ("[ucx()]", "a build step downloads a file, but build steps have no network access"),
        ("[user(user='me')]", "an object of type user, which is not a supported build step"),
        ("[shell(commands=['true'], _arguments='--mount=x')]", "only one output format supports"),
        ("[b.autotools(prefx='/a')]", "b.autotools() has no argument 'prefx'"),
        ("[b.shell('make\\nmake install')]", "a line break, which would end its RUN instruction: make"),
        ("[b.shell('make # slow', 'make install')]", "a comment, which would disable the commands after it"),
        ("""[b.shell("echo it's")]""", "an unterminated quote: echo it's"),
        ("[b.cmake()]", "runs cmake, which is not installed"),
        ("[generic_autotools(package='/hpcbuild/x.tar')]", "installs into /usr/local, but only its prefix"),
        ("[1 / 0]", "recipes/tool.py:4: ZeroDivisionError"),
    ],
)
def test_mistakes_in_build_steps_are_reported_by_render(project, build, message):
    project.recipe("tool", build, IMPORTS)
    project.image("components = { tool = {} }")
    assert message in project.rejected("render", "app")


def run_steps(project, build, programs, table="{}"):
    """Run a recipe's steps with stand-in programs, and return the arguments of each call."""
    for name in programs:
        project.program(name, f'printf "%s\\0" {name} "$@" >>{project.root}/calls; printf "\\1" >>{project.root}/calls')
    project.write("configure", '#!/bin/sh\nexec configure "$@"', executable=True)
    project.recipe("tool", build, IMPORTS, packages="Packages(build=['cmake'])")
    project.image(f"components.tool = {table}")
    subprocess.run(["sh", "-ec", render(project.plan()).component_script("tool")[1]], check=True)
    return [call.split("\0")[:-1] for call in (project.root / "calls").read_text().split("\1")[:-1]]


def test_autotools_keeps_the_order_of_flags_and_passes_each_unchanged(project):
    build = "[b.autotools('--host', 'x', enable_mt=True, with_a='b c', with_d=False, with_e=None)]"
    table = "{ args = " + toml(["--disable-mt", f"A={AWKWARD} $(nproc) && $JOBS", "B=1\n2"]) + " }"
    configure, make, install, find = run_steps(project, build, ["configure", "make", "find"], table)
    assert configure[1:] == [
        *("--prefix=/usr/local/tool", "--libdir=/usr/local/tool/lib", "--enable-mt", "--with-a=b c", "--without-d"),
        *("--host", "x", "--disable-mt", f"A={AWKWARD} $(nproc) && $JOBS", "B=1\n2"),
    ]
    assert (install, find[-1]) == ([*make, "install"], "-delete")


def test_cmake_runs_in_the_source_directory_and_defines_each_variable_once(project):
    build = "[b.cmake('-DA=1;2', '-DCMAKE_INSTALL_PREFIX=/usr/local', source='a b'), b.shell('test -f configure')]"
    configure, _, install = run_steps(project, build, ["cmake"], '{ args = ["-DCMAKE_BUILD_TYPE=Debug"] }')
    assert configure[1:] == [
        *("-DCMAKE_INSTALL_LIBDIR=lib", "-DA=1;2", "-DCMAKE_INSTALL_PREFIX=/usr/local", "-DCMAKE_BUILD_TYPE=Debug"),
        *("-B/hpcbuild/build", "-Sa b"),
    ]
    assert install == ["cmake", "--install", "/hpcbuild/build"]


def test_jobs_variable_is_defined_for_the_steps_that_use_it(project):
    project.program("nproc", "echo 6")
    build = "[b.shell('make -j$JOBS'), b.shell('make -j$((JOBS / 2))'), b.run('make', JOBS)]"
    assert run_steps(project, build, ["make"]) == [["make", "-j6"], ["make", "-j3"], ["make", "6"]]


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
    instructions = re.findall(r"(?m)^RUN (.*)", hpccm_output.replace("\\\n", ""))
    assert instructions
    normalized_script = " ".join(script.replace("\\\n", "").split())
    assert [line for line in instructions if " ".join(line.split()) not in normalized_script] == []
