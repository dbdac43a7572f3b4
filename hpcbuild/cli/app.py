"""Gathers the commands, and turns errors into messages and exit codes."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from hpcbuild.cli import heartbeat, verbose
from hpcbuild.cli.output import print_error, record_output
from hpcbuild.util.errors import HpcbuildError, PrerequisiteError

# Each command's module and function, and its line in --help. Only the one that is asked for is imported.
COMMANDS = {
    "init": ("shipping.init", "Write a starter project."),
    "list": ("describing.list_all", "List the images and components that this project can use."),
    "show": ("describing.show", "Show an image's components, or a built image's sizes."),
    "render": ("describing.render", "Print a Dockerfile, Singularity definition or bake file."),
    "build": ("building.build", "Build images, audit and check them, and only then tag them."),
    "shell": ("building.shell", "Open a component's build environment."),
    "audit": ("auditing.audit", "Say which GPUs an image runs on, and what will fail to load."),
    "test": ("proving.test", "Run the checks that an image carries."),
    "target": ("placing.target", "Describe a machine, or the cluster in an MLPerf run config."),
    "fit": ("placing.fit", "Say which machines can run an image."),
    "launch": ("launching.launch", "Write a job for Slurm, Docker or SageMaker."),
    "lock": ("pinning.lock", "Pin an image's sources, bases and OS packages."),
    "fetch": ("pinning.fetch", "Download what an offline build needs."),
    "cache": ("pinning.cache", "Show or prune the cache of sources and logs."),
    "sbom": ("shipping.sbom", "Print a CycloneDX bill of materials."),
    "ci": ("shipping.ci", "Print a pipeline for GitHub, GitLab or CodeBuild."),
    "promote": ("shipping.promote", "Move a release tag to an image that has passed on a GPU."),
    "schema": ("describing.schema", "Print the JSON Schema of image files or of settings."),
    "doctor": ("proving.doctor", "Say what this machine lacks, and how to get it."),
}


def application(asked_for: str = "") -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in [asked_for] if asked_for in COMMANDS else COMMANDS:
        path, summary = COMMANDS[name]
        module, _, function = path.partition(".")
        register = app.command(name, cls=verbose.VerboseCommand, short_help=summary)
        register(getattr(import_module(f"hpcbuild.cli.{module}"), function))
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
    is_verbose: Annotated[bool, typer.Option(*verbose.FLAGS, help=verbose.HELP)] = False,
) -> None:
    """Build GPU cluster images, and prove them before they are tagged."""
    verbose.set_verbose(is_verbose)


def main() -> None:
    # As Ctrl-C does, so that containers and drafts are cleaned up.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    # Imports make many objects and no garbage, and collecting them is a good part of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Python sets a closed stream to None. Writing results then fails as it does in any program, and progress is lost.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a login node may have an ASCII locale
        sys.stdout.reconfigure(errors="replace")
    record_output()
    try:
        _run()
    except (BrokenPipeError, SystemExit) as ending:
        # Typer and rich turn a closed pipe into exit status 1, which is that of a failed audit.
        if not isinstance(ending, BrokenPipeError) and not isinstance(ending.__context__, BrokenPipeError):
            raise
        _discard(1, 2)
        sys.exit(128 + signal.SIGPIPE)


def _run() -> None:
    try:
        try:
            with heartbeat.periodically(heartbeat.beat):
                application("".join(sys.argv[1:2]))(prog_name="hpcbuild")
        finally:
            sys.stdout.flush()
    except HpcbuildError as error:
        print_error(error)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        raise
    except OSError as error:
        print_error(_explained(error))
        sys.exit(PrerequisiteError.exit_code)


def _explained(error: OSError) -> PrerequisiteError:
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout.fileno())
    if error.errno == errno.EBADF:
        return PrerequisiteError(
            "cannot write to standard output: it is closed", "Redirect it to a file or to /dev/null."
        )
    if error.errno == errno.ENOSPC and not error.filename:  # every other write names its folder
        return PrerequisiteError(f"cannot write to standard output: {error.strerror}", "Free up space on its disk.")
    return PrerequisiteError(str(error), "Check that path, its rights and the space left on its disk.")


def _discard(*descriptors: int) -> None:
    """Or Python would try to write the buffered output again as it exits, and print a traceback."""
    for descriptor in descriptors:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
