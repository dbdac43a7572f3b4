"""A project directory in which tests write files and run the command line."""

import json
import os
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.cli.app import main
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.config.project import Project
from hpcbuild.workflows.selection import Selection

CHECKOUT = Path(__file__).resolve().parents[2]
SHIPPED_IMAGES = sorted(path.stem for path in CHECKOUT.glob("images/*.toml"))
DEFAULT_BASE = 'base = "debian:12"\n'


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Workspace:
    site = None

    def __init__(self, root, monkeypatch, capfd):
        self.root, self._monkeypatch, self._capfd = root, monkeypatch, capfd

    def write(self, path, text, *, executable=False):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        file.chmod(0o755 if executable else 0o644)
        return file

    def image(self, text, name="app"):
        """Write an image file. The base image is plain Debian unless the text specifies one."""
        text = textwrap.dedent(text).lstrip("\n")
        has_base = any(line.startswith(("base", "[base", "extends")) for line in text.splitlines())
        return self.write(f"images/{name}.toml", text if has_base else DEFAULT_BASE + text)

    def recipe(self, name, build="[]", preamble="", **fields):
        fields = {"summary": "'A test'", "version": "'1'", "sources": "{}", "build": f"lambda b: {build}"} | fields
        arguments = ", ".join(f"{key}={value}" for key, value in fields.items())
        text = f"from hpcbuild.recipe import *\n{textwrap.dedent(preamble)}\nrecipe = Recipe({arguments})\n"
        return self.write(f"recipes/{name}.py", text.encode())

    def program(self, name, script):
        """Write a stand-in program, and put it first on PATH."""
        directory = self.write(f"../bin/{name}", f"#!/bin/sh\n{textwrap.dedent(script)}\n", executable=True).parent
        self._monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def plan(self, image="app", *overrides, sm=None):
        return Selection(image, sm, overrides).plan(Project.find(self.root), ConsoleReporter())

    def run(self, *argv, code=0):
        self._capfd.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["hpcbuild", *map(str, argv)])
        try:
            main()
            status = 0
        except SystemExit as exit:
            status = exit.code or 0
        outcome = Outcome(status, *self._capfd.readouterr())
        assert status in (code if isinstance(code, tuple) else [code]), f"exit {status}\n{outcome.err}\n{outcome.out}"
        return outcome

    def rejected(self, *argv):
        """Run a command that must reject its input and print nothing to stdout. Return the error message."""
        outcome = self.run(*argv, code=2)
        assert outcome.out == ""
        return outcome.err

    def build(self, *argv, image="app", code=0):
        """Build an image under a new tag, which is available as `tag` on the outcome."""
        tag = self.site.new_tag()
        flags = self.site.network if "--base" in argv else self.site.flags
        outcome = self.run("build", image, "--tag", tag, *flags, *argv, code=code)
        self.site.adopt(outcome.err)
        outcome.tag = tag
        return outcome
