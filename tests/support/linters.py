"""Runs a linter on a string."""

import subprocess
from functools import cache


@cache  # images and pipelines share most of their scripts
def lint(*argv, text):
    result = subprocess.run([*argv, "-"], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
