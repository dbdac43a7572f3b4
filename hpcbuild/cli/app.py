"""Gathers the commands, and turns errors into messages and exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from hpcbuild.cli.output import print_error
from hpcbuild.errors import HpcbuildError, MachineLacks

# Each command's module and function. Only the one that is asked for is imported.
COMMANDS = {
    "init": "shipping.init",
    "list": "describing.list_all",
    "show": "describing.show",
    "render": "describing.render",
    "build": "building.build",
    "shell": "building.shell",
    "audit": "auditing.audit",
    "test": "proving.test",
    "target": "placing.target",
    "fit": "placing.fit",
    "launch": "launching.launch",
    "lock": "pinning.lock",
    "fetch": "pinning.fetch",
    "cache": "pinning.cache",
    "sbom": "shipping.sbom",
    "ci": "shipping.ci",
    "promote": "shipping.promote",
    "schema": "describing.schema",
    "doctor": "proving.doctor",
}


def application(asked_for: str = "") -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in [asked_for] if asked_for in COMMANDS else COMMANDS:
        module, _, function = COMMANDS[name].partition(".")
        app.command(name)(getattr(import_module(f"hpcbuild.cli.{module}"), function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hpcbuild {version('hpcbuild')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Build GPU cluster images, and prove them before they are tagged."""


def main() -> None:
    # As Ctrl-C does, so that containers and drafts are cleaned up.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    # Imports make many objects and no garbage, and collecting them is a good part of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a login node may have an ASCII locale
        sys.stdout.reconfigure(errors="replace")
    try:
        application("".join(sys.argv[1:2]))(prog_name="hpcbuild")
    except HpcbuildError as error:
        print_error(error)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print_error(MachineLacks(str(error), "Check that path, its rights and the space left on its disk."))
        sys.exit(MachineLacks.exit_code)
