"""Builds that fail in a real engine. A failed build never tags its image."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from hpcbuild.engines.events import StepState
from hpcbuild.workflows.builder.failure import explain
from tests.support.samples import MAKE, custom_component


def test_failed_step_reports_its_error_its_log_and_a_working_shell_command(project, docker):
    project.image(custom_component(project, "hello", {**MAKE, "hello.c": "int main(void) { return missing; }\n"}))
    outcome = project.build(code=4)
    assert not docker.has(outcome.tag)
    assert "hello failed with exit status 2" in outcome.err
    assert re.search(r"hello.c:1:\d+: error: .missing. undeclared", outcome.err)
    assert "undeclared" in Path(re.search(r"The full log is in (\S+)", outcome.err)[1]).read_text()
    shell = shlex.split(re.search(r"To open a shell in that stage, run: (.*)", outcome.err)[1])
    fix = "sed -i s/missing/0/ hello.c && sh /hpcbuild/steps >/dev/null && ls /usr/local/hello/bin"
    docker.adopt("hpcbuild-stage/app:hello.setup")
    assert subprocess.run(shell, input=fix, capture_output=True, text=True).stdout == "hello\n"


@pytest.mark.full
def test_failed_configure_shows_config_log(project, docker):
    script = "AC_INIT([a],[1])\nAC_PROG_CC\nAC_CHECK_LIB([absent],[f],[],[AC_MSG_ERROR([no library])])\nAC_OUTPUT\n"
    project.image(custom_component(project, "tool", {"configure.ac": script}, "autotools"))
    message = project.build(code=4).err
    assert "configure: error: no library" in message
    assert "cannot find -labsent" in message  # this appears only in config.log


@pytest.mark.full
def test_failed_cmake_shows_its_configure_log(project, docker):
    script = (
        "cmake_minimum_required(VERSION 3.20)\nproject(a C)\ninclude(CheckLibraryExists)\n"
        'check_library_exists(absent f "" FOUND)\nmessage(FATAL_ERROR "no library")\n'
    )
    project.image(custom_component(project, "tool", {"CMakeLists.txt": script}, "cmake"))
    message = project.build(code=4).err
    assert "no library" in message
    assert "cannot find -labsent" in message


def test_build_steps_have_no_network_unless_the_component_enables_it(project, docker):
    files = {"Makefile": "all:\ninstall:\n\ttail -n +3 /proc/net/dev | cut -d : -f 1 >$(PREFIX)/interfaces\n"}
    project.image(
        custom_component(project, "offline", files) + custom_component(project, "online", files, network="true")
    )
    tag = project.build().tag
    offline, online = (
        set(docker.sh(tag, f"cat /usr/local/{name}/interfaces").split()) for name in ("offline", "online")
    )
    assert "lo" in offline
    assert offline == set(docker.sh(tag, "tail -n +3 /proc/net/dev | cut -d : -f 1").split()) < online


@pytest.mark.full
def test_failed_check_keeps_the_old_tag_and_the_failed_image(project, docker):
    project.image(custom_component(project, "hello", MAKE, checks='[{ run = "hello", expect = "hello 1" }]'))
    tag = project.build().tag
    good = docker("inspect", "--format={{.Id}}", tag)
    project.write("src/hello/hello.c", '#include <stdio.h>\nint main(void) { puts("error, and exit 0"); }')
    outcome = project.build("--tag", tag, "--json", code=1)
    assert not docker.has(outcome.tag)
    assert docker("inspect", "--format={{.Id}}", tag) == good
    assert outcome.json["images"][0]["tags"] == []
    assert "the output does not contain 'hello 1'" in outcome.err
    kept = re.search(r"The failed image was kept as (\S+) for debugging", outcome.err)[1]
    assert project.run("test", kept, "--json", code=1).json["checks"][0]["status"] == "failed"


@pytest.mark.full
def test_checks_run_in_the_final_image(project, docker):
    project.image('checks = [{ run = "gcc --version" }]')
    assert "exit status 127" in project.build(code=1).err
    project.build("--stage", "devel")


def test_unsupported_platform_suggests_the_native_one(project, docker):
    project.program("docker", f'[ "$1 $2" = "buildx inspect" ] && exit; PATH={os.environ["PATH"]} exec docker "$@"')
    project.image("")
    assert "Pass --platform linux/amd64" in project.build("--platform", "linux/arm64", code=3).err


def test_exit_status_137_is_reported_as_out_of_memory():
    step = StepState(
        id="", stage="cudf", command="", is_last=True, finished=True, cached=False, seconds=1, error="exit code: 137"
    )
    assert "ran out of memory. Try --jobs 32" in explain(step, "", "", Path("log"), 64).hint
