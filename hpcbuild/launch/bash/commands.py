"""What the few programs that run configs call would print."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from hpcbuild.launch.bash.arithmetic import evaluate
from hpcbuild.launch.bash.syntax import BashError, UnsupportedSyntax

# Run configs do not quote their own path. So that they work in any folder, such signs in a path are veiled until used.
_MASK = str.maketrans(" \t*?[", "\ue000\ue001\ue002\ue003\ue004")
_UNMASK = {masked: char for char, masked in _MASK.items()}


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
        raise BashError(f"there is no folder for '{unmask_path(path)}'")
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
    known_operators = ("+", "-", "*", "/", "%")
    if not all(
        argument in known_operators or re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?", argument) for argument in arguments
    ):
        raise UnsupportedSyntax(f"`expr {' '.join(arguments)}`")
    if len(arguments) == 1 and arguments[0] not in known_operators:
        return arguments[0]
    if arguments[:1] == ["+"] or any(a in known_operators and b in known_operators for a, b in pairwise(arguments)):
        raise UnsupportedSyntax(
            f"`expr {' '.join(arguments)}`, which lacks a number"
        )  # there, + would quote the next word
    numbers, operators = arguments[::2], arguments[1::2]
    if (
        len(numbers) == len(operators)
        or {*operators} - {*known_operators}
        or any(n in known_operators or "." in n for n in numbers)
    ):
        raise BashError(f"expr cannot work out `{' '.join(arguments)}`")
    return str(
        evaluate(
            " ".join(argument if argument in known_operators else str(int(argument)) for argument in arguments),
            wrap_around=False,
        )
    )


COMMANDS: dict[str, Callable[[Sequence[str], str], str]] = {
    "basename": _basename,
    "dirname": _dirname,
    "expr": _expr,
    "readlink": _readlink,
    "realpath": _realpath,
    "sed": _sed,
}
