"""Emulates the few external commands that run configs use in command substitutions."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from hpcbuild.launch.bash.arithmetic import evaluate
from hpcbuild.launch.bash.syntax import BashError, UnsupportedSyntax

# Run configs do not quote their own path. To make them work in any directory, whitespace and glob characters in that
# path are replaced with private-use code points until the path is used.
_MASK = str.maketrans(" \t*?[", "\ue000\ue001\ue002\ue003\ue004")
_UNMASK = {masked: char for char, masked in _MASK.items()}

_OPERATORS = ("+", "-", "*", "/", "%")  # the ones that are supported in expr


def mask_path(path: str) -> str:
    return path.translate(_MASK)


def unmask_path(text: str) -> str:
    return text.translate(_UNMASK)


def _operands(arguments: Sequence[str], max_count: int = 1) -> Sequence[str]:
    if not 0 < len(arguments) <= max_count or arguments[0].startswith("-"):
        raise UnsupportedSyntax(f"the arguments `{' '.join(arguments)}`")
    return arguments


def _basename(arguments: Sequence[str], stdin: str) -> str:
    path, *suffix = _operands(arguments, 2)
    name = path.rstrip("/").rpartition("/")[2] or path[:1]
    return name.removesuffix("".join(suffix)) or name


def _dirname(arguments: Sequence[str], stdin: str) -> str:
    [path] = _operands(arguments)
    return path.rstrip("/").rpartition("/")[0].rstrip("/") or ("/" if path.startswith("/") else ".")


def _realpath(arguments: Sequence[str], stdin: str) -> str:
    [path] = _operands(arguments)
    resolved = os.path.realpath(unmask_path(path))
    if not path or not os.path.isdir(resolved.rpartition("/")[0] or "/"):  # noqa: PTH112
        raise BashError(f"the parent directory of '{unmask_path(path)}' does not exist")
    return mask_path(resolved)


def _readlink(arguments: Sequence[str], stdin: str) -> str:
    if arguments[:1] != ["-f"]:
        raise UnsupportedSyntax("`readlink` without -f")
    return _realpath(arguments[1:], stdin)


def _sed(arguments: Sequence[str], stdin: str) -> str:
    [script] = _operands(arguments)
    match = re.fullmatch(r"s/(\^?)((?:[\w .-]|\\\.)+)(\$?)/([\w .-]*)/(g?)", script)
    if not match:
        raise UnsupportedSyntax(f"the sed script `{script}`")
    pattern = re.compile("".join(match.group(1, 2, 3)))
    return "\n".join(pattern.sub(match[4], line, count=0 if match[5] else 1) for line in stdin.split("\n"))


def _expr(arguments: Sequence[str], stdin: str) -> str:
    if not all(argument in _OPERATORS or re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?", argument) for argument in arguments):
        raise UnsupportedSyntax(f"`expr {' '.join(arguments)}`")
    if len(arguments) == 1 and arguments[0] not in _OPERATORS:
        return arguments[0]
    # In the position of an operand, expr treats + as a quote for the next argument.
    if arguments[:1] == ["+"] or any(a in _OPERATORS and b in _OPERATORS for a, b in pairwise(arguments)):
        raise UnsupportedSyntax(f"`expr {' '.join(arguments)}`, which is missing an operand")
    numbers, operators = arguments[::2], arguments[1::2]
    if (
        len(numbers) == len(operators)
        or {*operators} - {*_OPERATORS}
        or any(n in _OPERATORS or "." in n for n in numbers)
    ):
        raise BashError(f"expr cannot evaluate `{' '.join(arguments)}`")
    expression = " ".join(argument if argument in _OPERATORS else str(int(argument)) for argument in arguments)
    return str(evaluate(expression, wrap_around=False))


COMMANDS: dict[str, Callable[[Sequence[str], str], str]] = {
    "basename": _basename,
    "dirname": _dirname,
    "expr": _expr,
    "readlink": _readlink,
    "realpath": _realpath,
    "sed": _sed,
}
