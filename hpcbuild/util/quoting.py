"""Quotes arguments for the shell commands in Dockerfiles and Singularity definition files."""

import shlex

_LINE_WIDTH = 90


class Shell(str):
    """An argument that the shell should interpret, such as `"$JOBS"`. It is never quoted."""


def quote(text: str) -> str:
    """Quote a string as one shell argument on one line, which neither Docker nor Singularity will expand."""
    if isinstance(text, Shell):
        return text
    # A Dockerfile cannot contain a newline inside an argument, so build steps define $NL as a newline.
    argument = '"$NL"'.join(shlex.quote(line) for line in text.split("\n"))
    # Singularity would treat {{ name }} as a build argument.
    while "{{" in argument:
        argument = argument.replace("{{", "{''{")
    return argument


def command(*argv: str) -> str:
    """Return a quoted command line. A long command is wrapped with one argument per line."""
    arguments = [quote(argument) for argument in argv]
    if len(line := " ".join(arguments)) <= _LINE_WIDTH:
        return line
    first_line_count = next(
        (n for n, argument in enumerate(arguments) if n and not _is_subcommand(arguments[n - 1], argument)),
        len(arguments),
    )
    return " \\\n    ".join([" ".join(arguments[:first_line_count]), *arguments[first_line_count:]])


def _is_subcommand(previous: str, argument: str) -> bool:
    """Return whether an argument is a subcommand, which stays on the first line, as in `python3 -m pip install`."""
    return argument == "-m" or (argument.isalpha() and (previous == "-m" or not previous.startswith("-")))
