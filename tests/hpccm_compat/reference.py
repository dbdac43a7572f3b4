"""Runs the real `hpccm` command, or a script with `python`, for comparison with hpcbuild."""

import re
import subprocess
import sys
from pathlib import Path

BASE = "Stage0 += baseimage(image='ubuntu:22.04')\n"


def hpccm(recipe, *flags):
    return _output(Path(sys.executable).with_name("hpccm"), "--recipe", recipe, *flags)


def python(script, *arguments):
    return _output(sys.executable, script, *arguments)


def _output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.rstrip("\n") + "\n"


def normalized(definition):
    """Remove what hpcbuild adds to every Singularity definition: the stage names and `|| exit`."""
    return re.sub(r"(?m)^Stage: stage\d+\n| \|\| exit$", "", definition).replace("BootStrap:", "Bootstrap:")
