"""Checks what a container runtime does to start an image: it selects the user and directory, and runs the command."""

import posixpath
import re
from collections.abc import Iterator

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.context import Violation
from hpcbuild.audit.startup.access import EXECUTE, READ, ROOT, User, find_obstacle
from hpcbuild.audit.startup.accounts import UnknownAccountError, find_user
from hpcbuild.audit.startup.command import Started, command_line, locate, started_by
from hpcbuild.audit.startup.execution import Kernel, Refusal
from hpcbuild.audit.startup.programs import find_program

_MOUNT_HINT = "If it is mounted at run time, declare its directory as a volume."


def check_entrypoint(artifact: Artifact, config: ImageConfig) -> Iterator[Violation]:
    try:
        user = find_user(artifact.tree, config.user) if config.user else ROOT
    except UnknownAccountError as error:
        user = ROOT
        yield Violation("error", "USER", f"is {config.user}, but {error}. Create the account, or use its number.")
    if artifact.tree.file(config.workdir):
        message = "is the working directory, but it is a file. Correct the path."
        yield Violation("error", config.workdir, message, may_be_inherited=False)
    setting, argv = ("ENTRYPOINT", config.entrypoint) if any(config.entrypoint) else ("CMD", config.cmd)
    if argv[1:2] == ("-c",) and re.match(r"""\[\s*['"].*\]$""", "".join(argv[2:3])):
        message = f"is not valid JSON, so a shell runs {argv[2]} as text. Use double quotes and commas."
        yield Violation("error", setting, message)
    kernel, always_started = Kernel(artifact, is_path_final=not config.has_start_script), started_by(argv)
    for started in started_by(command_line(config)):
        path = locate(artifact, started)
        if path and artifact.tree.resolve(path, follow=False):
            refusal = _refusal(artifact, kernel, user, started, path)
        else:
            refusal = _absence(artifact, kernel, started, path, is_replaceable=started not in always_started)
        if refusal:
            role = f"is the image's {setting}" if started.is_direct else f"is started by the image's {setting}"
            message = f"{role}, but it {refusal.message}"
            yield Violation(refusal.level, path or started.name, message, may_be_inherited=False)


def _refusal(artifact: Artifact, kernel: Kernel, user: User, started: Started, path: str) -> Refusal | None:
    config = artifact.config or ImageConfig()
    files, access = [path], READ
    if not (started.is_script_argument and artifact.tree.resolve(path)):
        execution = kernel.execute(path)
        # runc calls execve itself. The other ways of starting a program fall back to a shell.
        has_shell = config.has_start_script or not started.is_direct
        if execution.refusal and not (execution.refusal.shell_runs_it and has_shell):
            return execution.refusal
        files, access = execution.files, EXECUTE
    if obstacle := next(filter(None, (find_obstacle(artifact.tree, user, file, access) for file in files)), None):
        cause = f"{obstacle.path} {obstacle.description}"
        return Refusal(f"cannot be run by the image's user {config.user}, because {cause}. Change its mode or owner.")
    return None


def _absence(
    artifact: Artifact, kernel: Kernel, started: Started, path: str | None, *, is_replaceable: bool
) -> Refusal | None:
    """Explain a missing file. `is_replaceable` says that it is only a default argument of the entrypoint."""
    if started.is_script_argument and find_program(artifact, started.name):
        return None  # bash also searches PATH
    refusal = kernel.execute(path).refusal if path else kernel.not_on_path(started.name)
    if not refusal:
        return None
    if " " in started.name:
        return Refusal("does not exist. Make each word a separate item of the list.", not is_replaceable)
    is_relative = not posixpath.isabs(started.name) and bool(artifact.config and artifact.config.has_start_script)
    if path and (started.is_script_argument or is_relative or kernel.may_be_mounted(path)):
        return Refusal(f"{refusal.message} {_MOUNT_HINT}", is_certain=False)
    return Refusal(refusal.message, refusal.is_certain and not is_replaceable)
