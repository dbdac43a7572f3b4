"""What the few programs that run configs call would print."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from hpcbuild.launch.bash.arithmetic import calculate
from hpcbuild.launch.bash.syntax import BashError, Refused

# Run configs do not quote their own path. So that they work in any folder, such signs in a path are veiled until used.
_VEILED = str.maketrans(" \t*?[", "\ue000\ue001\ue002\ue003\ue004")
_UNVEILED = {veil: sign for sign, veil in _VEILED.items()}


def veil(path: str) -> str:
    return path.translate(_VEILED)


def unveil(text: str) -> str:
    return text.translate(_UNVEILED)


def _operands(arguments: Sequence[str], most: int = 1) -> Sequence[str]:
    if not 0 < len(arguments) <= most or arguments[0].startswith("-"):
        raise Refused(f"the arguments `{' '.join(arguments)}`")
    return arguments


def _basename(arguments: Sequence[str], piped: str) -> str:
    path, *suffix = _operands(arguments, 2)
    name = path.rstrip("/").rpartition("/")[2] or path[:1]
    return name.removesuffix("".join(suffix)) or name


def _dirname(arguments: Sequence[str], piped: str) -> str:
    [path] = _operands(arguments)
    return path.rstrip("/").rpartition("/")[0].rstrip("/") or ("/" if path.startswith("/") else ".")


def _realpath(arguments: Sequence[str], piped: str) -> str:
    [path] = _operands(arguments)
    real = os.path.realpath(unveil(path))
    if not path or not os.path.isdir(real.rpartition("/")[0] or "/"):  # noqa: PTH112
        raise BashError(f"there is no folder for '{unveil(path)}'")
    return veil(real)


def _readlink(arguments: Sequence[str], piped: str) -> str:
    if arguments[:1] != ["-f"]:
        raise Refused("`readlink` without -f")
    return _realpath(arguments[1:], piped)


def _sed(arguments: Sequence[str], piped: str) -> str:
    [script] = _operands(arguments)
    match = re.fullmatch(r"s/(\^?)((?:[\w .-]|\\\.)+)(\$?)/([\w .-]*)/(g?)", script)
    if not match:
        raise Refused(f"the sed script `{script}`")
    pattern = re.compile("".join(match.group(1, 2, 3)))
    return "\n".join(pattern.sub(match[4], line, count=0 if match[5] else 1) for line in piped.split("\n"))


def _expr(arguments: Sequence[str], piped: str) -> str:
    signs = ("+", "-", "*", "/", "%")
    if not all(word in signs or re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?", word) for word in arguments):
        raise Refused(f"`expr {' '.join(arguments)}`")
    if len(arguments) == 1 and arguments[0] not in signs:
        return arguments[0]
    if arguments[:1] == ["+"] or any(a in signs and b in signs for a, b in pairwise(arguments)):
        raise Refused(f"`expr {' '.join(arguments)}`, which lacks a number")  # there, + would quote the next word
    numbers, operators = arguments[::2], arguments[1::2]
    if len(numbers) == len(operators) or {*operators} - {*signs} or any(n in signs or "." in n for n in numbers):
        raise BashError(f"expr cannot work out `{' '.join(arguments)}`")
    return str(calculate(" ".join(word if word in signs else str(int(word)) for word in arguments), wraps=False))


PROGRAMS: dict[str, Callable[[Sequence[str], str], str]] = {
    "basename": _basename,
    "dirname": _dirname,
    "expr": _expr,
    "readlink": _readlink,
    "realpath": _realpath,
    "sed": _sed,
}
