"""Works out which programs and scripts an image's entrypoint and command start."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.startup.programs import find_program

PYTHON = re.compile(r"python[0-9.]*")
_SHELL = re.compile(r"(ba|da|a|z)?sh")
_WRAPPER = re.compile(r"env|tini|dumb-init")
# Shell text that starts with a command whose words are literal.
_FIRST_COMMAND = re.compile(r"\s*(?:exec +)?([\w./][\w./+-]*(?: +[\w./+-]+(?=[ \n]|$))*)(?=[ \n]|$)")


@dataclass(frozen=True)
class Started:
    name: str  # a path, or a name to find on PATH
    is_direct: bool = False  # whether it is the first word of the command, and not an argument
    is_script_argument: bool = False  # an interpreter reads it, so it need not be executable


def command_line(config: ImageConfig) -> tuple[str, ...]:
    return (*(config.entrypoint if any(config.entrypoint) else ()), *config.cmd)


def started_files(artifact: Artifact) -> dict[str, Started]:
    """Return what the image starts, by path."""
    started = started_by(command_line(artifact.config or ImageConfig()))
    return {path: each for each in started if (path := locate(artifact, each))}


def locate(artifact: Artifact, started: Started) -> str | None:
    """Return the path, which need not exist, or None if a search of PATH fails."""
    if "/" not in started.name and not started.is_script_argument:
        return find_program(artifact, started.name)
    return posixpath.join((artifact.config or ImageConfig()).workdir, started.name.removeprefix("./"))


def started_by(argv: Sequence[str]) -> list[Started]:
    return [Started(argv[0], is_direct=True), *_started_by_arguments(argv)] if argv and argv[0] else []


def _started_by_arguments(argv: Sequence[str]) -> Iterator[Started]:
    """Follow the well-known programs that start their arguments. Any option ends the search."""
    program, arguments = posixpath.basename(argv[0]), [word for word in argv[1:64] if word != "--"]
    first = next(iter(arguments), "-")
    if _WRAPPER.fullmatch(program) and not first.startswith("-") and "=" not in first:
        yield Started(first)
        yield from _started_by_arguments(arguments)
    elif _SHELL.fullmatch(program) and first == "-c":
        text = "".join(arguments[1:2])
        if (match := _FIRST_COMMAND.match(text)) and "||" not in text:
            words = match[1].split()
            if "/" in words[0] or PYTHON.fullmatch(words[0]):  # another name may be built into the shell
                yield Started(words[0])
            yield from _started_by_arguments(words)
    elif (_SHELL.fullmatch(program) or PYTHON.fullmatch(program)) and not first.startswith(("-", "+")):
        yield Started(first, is_script_argument=True)
