"""The one gateway to other programs."""

import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from hpcbuild.util.errors import BuildError, HpcbuildError, PrerequisiteError
from hpcbuild.util.redaction import redact

Argv = Sequence[str | Path]
Env = Mapping[str, str | None]  # changes to this process's own; None removes a variable

TIMED_OUT = -1000  # no program can exit with this

log = logging.getLogger(__name__)

# Each with whether it leads a group.
_started: weakref.WeakKeyDictionary[subprocess.Popen[Any], bool] = weakref.WeakKeyDictionary()


def start(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Env | None = None,
    merge_errors: bool = False,
    own_group: bool = False,
    stdin: IO[bytes] | None = None,
) -> subprocess.Popen[str]:
    """Start a program whose output is read through pipes."""
    _log_command(argv, cwd)
    try:
        started = subprocess.Popen(
            argv,
            cwd=cwd,
            env=_environment(env),
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge_errors else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=own_group,
            umask=0o022,  # or a strict one would leave an image's files to its builder alone
        )
    except (FileNotFoundError, PermissionError):
        raise PrerequisiteError(f"cannot run {argv[0]}", "Install it, or put it on PATH.") from None
    _started[started] = own_group
    return started


def _environment(changes: Env | None) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


def _log_command(argv: Argv, cwd: Path | None = None) -> None:
    """Never its environment, which is how credentials reach a program. A URL's query may be a signature."""
    if log.isEnabledFor(logging.DEBUG):
        words = [re.sub(r"(https?://\S+?\?)\S+", r"\1***", redact(str(word))) for word in argv]
        log.debug("%s%s", f"cd {shlex.quote(str(cwd))} && " if cwd else "", shlex.join(words))


def running_commands() -> list[str]:
    """The programs that have been started and have not ended, each with its subcommand."""
    commands = [cast(Argv, started.args) for started in list(_started) if started.returncode is None]
    return [" ".join([Path(argv[0]).name, *filter(str.isalpha, map(str, argv[1:2]))]) for argv in commands]


def terminate_all() -> None:
    """Only the main thread gets a signal, so it ends the programs that the others wait for."""
    for started, leads_a_group in list(_started.items()):
        if started.poll() is None:
            with suppress(ProcessLookupError):
                (os.killpg if leads_a_group else os.kill)(started.pid, signal.SIGTERM)


@contextmanager
def terminate_all_on_signal() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        terminate_all()
        raise


def run_unchecked(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Env | None = None,
    timeout: float | None = None,
    stdin: IO[bytes] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program and leave its exit status to the caller. Out of time, it ends with all it started."""
    with start(argv, cwd=cwd, env=env, own_group=timeout is not None, stdin=stdin) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as late:
            said = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
            return subprocess.CompletedProcess(argv, TIMED_OUT, said, f"no answer in {timeout:g} seconds")
        finally:
            if timeout is not None and process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)


def run(argv: Argv, *, cwd: Path | None = None, env: Env | None = None, stdin: IO[bytes] | None = None) -> str:
    """Run a program that must succeed, and return its output."""
    done = run_unchecked(argv, cwd=cwd, env=env, stdin=stdin)
    if done.returncode:
        raise _failure(argv, done.stderr or done.stdout)
    return done.stdout


def run_binary(argv: Argv, given: bytes, *, cwd: Path, env: Env) -> subprocess.CompletedProcess[bytes]:
    """Run a program whose input and output must not be decoded, such as file names."""
    _log_command(argv, cwd)
    return subprocess.run(argv, input=given, capture_output=True, cwd=cwd, env=_environment(env))


@contextmanager
def stream(argv: Argv) -> Iterator[IO[bytes]]:
    """The output of a program that must succeed, as it comes."""
    _log_command(argv)
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        _started[process] = False
        output = cast(IO[bytes], process.stdout)
        try:
            if output.peek(1):  # type: ignore[attr-defined]  # it is buffered
                yield output
                while output.read(1 << 20):
                    pass
                if not process.wait():
                    return
            process.wait()
        finally:
            process.kill()
        errors.seek(0)
        raise _failure(argv, errors.read().decode(errors="replace"))


def _failure(argv: Argv, said: str) -> HpcbuildError:
    last = "\n".join(said.strip().splitlines()[-12:])
    message = redact(f"`{shlex.join(map(str, argv))}` failed:\n{last}")
    return PrerequisiteError(message, "Free up space on that disk.") if is_disk_full(said) else BuildError(message)


def is_disk_full(output: str) -> bool:
    return bool(re.search(r"(?i)no space left on device|disk quota exceeded", output))


def require_space(output: str, directory: Path | None) -> None:
    """For a failed program that was writing to `folder`."""
    if directory and is_disk_full(output):
        raise PrerequisiteError(f"cannot write to {directory}: No space left on device", "Free up space on that disk.")


def squashfs_tool(name: str) -> str:
    """Apptainer's packages bring their own, off PATH."""
    own = Path(shutil.which("apptainer") or "/usr/bin/apptainer").resolve().parents[1] / "libexec/apptainer/bin"
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", str(own)])):
        return found
    raise PrerequisiteError(f"there is no {name} on PATH", "Install squashfs-tools 4.5 or later.")


def run_interactive(argv: Argv) -> int:
    """Hand the terminal to a program, and return its exit status."""
    _log_command(argv)
    return subprocess.call(argv)
