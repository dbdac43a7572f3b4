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

from hpcbuild.builder.progress import Progress
from hpcbuild.engines.events import StepState
from tests.support.samples import own


@pytest.mark.parametrize(("is_last", "state"), [(False, "waiting"), (True, "cached")])
def test_a_cached_step_ends_though_its_start_came_alone_and_loading_it_is_no_work(is_last, state):
    started = StepState(
        id="1", stage="ucx", command="RUN make", is_last=is_last, finished=False, cached=True, seconds=0
    )
    loading = replace(started, cached=False)
    progress = Progress(["ucx"])
    for step in (started, replace(started, finished=True), loading, replace(loading, finished=True, seconds=9)):
        progress.record(step)
    assert (progress.stages["ucx"].state, progress.stages["ucx"].seconds) == (state, 0)


def test_a_terminal_sees_each_stage_live(project, docker):
    slow = {"Makefile": f"all:\n\tsleep 2 # {secrets.token_hex(8)}\ninstall:\n"}
    project.image(own(project, "slow", slow))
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
