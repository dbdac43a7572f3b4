"""What is shown of a build while it runs."""

import os
import pty
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from hpcbuild.engines.events import StepState
from hpcbuild.render.rendering import render
from hpcbuild.workflows.builder.progress import Progress
from tests.support.samples import MAKE, custom_component


@pytest.mark.parametrize(("is_last", "state"), [(False, "waiting"), (True, "cached")])
def test_a_cached_step_ends_though_its_start_came_alone_and_loading_it_is_no_work(project, is_last, state):
    project.image(custom_component(project, "ucx", MAKE))
    started = StepState(
        id="1", stage="ucx", command="RUN make", is_last=is_last, finished=False, cached=True, seconds=0
    )
    loading = replace(started, cached=False)
    progress = Progress(render(project.plan()))
    for step in (started, replace(started, finished=True), loading, replace(loading, finished=True, seconds=9)):
        progress.record(step)
    assert (progress.stages["ucx"].state, progress.stages["ucx"].seconds) == (state, 0)


@pytest.mark.full
def test_a_terminal_sees_each_stage_live(project, docker):
    slow = {"Makefile": f"all:\n\tsleep 2 # {secrets.token_hex(8)}\ninstall:\n"}
    project.image(custom_component(project, "slow", slow))
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "hpcbuild", "build", "app", "--tag", docker.new_tag(), *docker.flags]
    seen = b""
    with subprocess.Popen(argv, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}) as build:
        os.close(theirs)
        with suppress(OSError):  # how a terminal reports its end
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    screen = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", seen.decode())
    assert build.returncode == 0
    for state in (r"waiting +runtime", r"(cached|done) +base", r"running +slow +1\.\ds", r"done +slow +\d+\.\ds"):
        assert re.search(state, screen), screen


def test_the_last_stage_runs_only_once_its_inputs_are_done_and_an_empty_stage_ends_with_its_setup(project):
    project.recipe("empty")
    project.image("components.empty = {}")
    progress = Progress(render(project.plan()))

    def record(stage, **state):
        state = {"is_last": False, "finished": False, "cached": False, "seconds": 0} | state
        progress.record(StepState(id=stage, stage=stage, command="RUN it", **state))
        return progress.stages["runtime"].state

    assert record("runtime") == "setup"
    for stage in ("base.toolchain", "empty.setup", "devel.setup"):
        record(stage, is_last=True, finished=True)
    assert (progress.stages["empty"].state, record("runtime")) == ("done", "running")


@pytest.mark.full
def test_a_stage_that_waits_for_job_slots_is_not_called_running(project, docker, monkeypatch):
    monkeypatch.setattr("hpcbuild.cli.heartbeat.LONGEST_SILENCE", 1)
    for name in "ab":
        project.recipe(name, f"[b.shell('all-jobs sleep 8', 'true {name} {secrets.token_hex(8)}')]")
    project.image("components = { a = {}, b = {} }")
    said = project.build().err
    first, second = re.findall(r"^running ([ab])$", said, re.M)
    assert f"still building {first}; waiting for job slots for {second}" in said.partition(f"running {second}")[0]
    assert said.index(f"done    {first}") < said.index(f"running {second}")
