"""Compares the audit with cuobjdump on NVIDIA's libraries."""

import re
import subprocess

import pytest

from tools.nvidia_files import WHEELS, cuobjdump, library

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", WHEELS)
def test_cubins_and_ptx_match_cuobjdump(project, name):
    listed = subprocess.check_output([cuobjdump(), "-lelf", "-lptx", library(name)], text=True)
    [file] = project.run("audit", library(name), "--json").json["files"]
    for key, suffix in (("cubins", "cubin"), ("ptx", "ptx")):
        # cuobjdump prints sm_100 for 100f, and the nonexistent targets 50a, 60a and 61a for five cuBLAS cubins.
        assert {sm.rstrip("f") for sm in file[key]} == set(
            re.findall(rf"\.sm_(\w+)\.{suffix}", re.sub(r"(_[56]\d)a", r"\1", listed))
        )
