"""Runs a linter on some text."""

import subprocess
from functools import cache


@cache  # images and pipelines share most of their scripts
def lint(*argv, text):
    done = subprocess.run([*argv, "-"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
