"""The progress display of a running build."""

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
from hpcbuild.render.rendering import render_as_built
from hpcbuild.workflows.builder.progress import Progress
from tests.support.samples import MAKE, custom_component


@pytest.mark.parametrize(("is_last", "state"), [(False, "waiting"), (True, "cached")])
def test_cached_step_stays_cached_and_takes_no_time_when_its_files_are_loaded(project, is_last, state):
    project.image(custom_component(project, "ucx", MAKE))
    started = StepState(
        id="1", stage="ucx", command="RUN make", is_last=is_last, finished=False, cached=True, seconds=0
    )
    loading = replace(started, cached=False)
    progress = Progress(render_as_built(project.plan()))
    for step in (started, replace(started, finished=True), loading, replace(loading, finished=True, seconds=9)):
        progress.record(step)
    assert (progress.stages["ucx"].state, progress.stages["ucx"].seconds) == (state, 0)


@pytest.mark.full
def test_terminal_shows_the_state_of_each_stage_live(project, docker):
    slow = {"Makefile": f"all:\n\tsleep 2 # {secrets.token_hex(8)}\ninstall:\n"}
    project.image(custom_component(project, "slow", slow))
    controller, terminal = pty.openpty()
    argv = [sys.executable, "-m", "hpcbuild", "build", "app", "--tag", docker.new_tag(), *docker.flags]
    output = b""
    with subprocess.Popen(
        argv, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ) as build:
        os.close(terminal)
        with suppress(OSError):  # reading a closed pseudo-terminal raises EIO
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    screen = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output.decode())
    assert build.returncode == 0
    for state in (r"waiting +runtime", r"(cached|done) +base", r"running +slow +1\.\ds", r"done +slow +\d+\.\ds"):
        assert re.search(state, screen), screen


def test_last_stage_waits_for_its_inputs_and_an_empty_stage_ends_with_its_setup(project):
    project.recipe("empty")
    project.image("components.empty = {}")
    progress = Progress(render_as_built(project.plan()))

    def record(stage, **state):
        state = {"is_last": False, "finished": False, "cached": False, "seconds": 0} | state
        progress.record(StepState(id=stage, stage=stage, command="RUN it", **state))
        return progress.stages["runtime"].state

    assert record("runtime") == "setup"
    for stage in ("base.toolchain", "empty.setup", "devel.setup"):
        record(stage, is_last=True, finished=True)
    assert (progress.stages["empty"].state, record("runtime")) == ("done", "running")


@pytest.mark.full
def test_stage_waiting_for_job_slots_is_not_reported_as_running(project, docker, monkeypatch):
    monkeypatch.setattr("hpcbuild.cli.heartbeat.LONGEST_SILENCE", 1)
    for name in "ab":
        project.recipe(name, f"[b.shell('all-jobs sleep 8', 'true {name} {secrets.token_hex(8)}')]")
    project.image("components = { a = {}, b = {} }")
    stderr = project.build().err
    first, second = re.findall(r"^running ([ab])$", stderr, re.M)
    assert f"still building {first}; waiting for job slots for {second}" in stderr.partition(f"running {second}")[0]
    assert stderr.index(f"done    {first}") < stderr.index(f"running {second}")
