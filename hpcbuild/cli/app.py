"""Gathers the commands, and turns errors into messages and exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from hpcbuild.cli import auditing, building, describing, proving
from hpcbuild.cli.output import print_error
from hpcbuild.errors import HpcbuildError, MachineLacks

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("list")(describing.list_all)
app.command()(describing.show)
app.command()(describing.render)
app.command()(building.build)
app.command()(building.shell)
app.command()(auditing.audit)
app.command()(proving.test)
app.command()(proving.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hpcbuild {version('hpcbuild')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Build GPU cluster images, and prove them before they are tagged."""


def main() -> None:
    # As Ctrl-C does, so that containers and drafts are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Imports make many objects and no garbage, and collecting them is a good part of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a login node may have an ASCII locale
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="hpcbuild")
    except HpcbuildError as error:
        print_error(error)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print_error(MachineLacks(str(error), "Check that path, its rights and the space left on its disk."))
        sys.exit(MachineLacks.exit_code)
