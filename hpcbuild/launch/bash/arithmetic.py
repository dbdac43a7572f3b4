"""Whole numbers, with + - * / % and parentheses."""

import re
from collections.abc import Callable

from hpcbuild.launch.bash.syntax import BashError, Refused

_OTHER_OPERATORS = re.compile(r"[<>=!&|^~?,#\[\"'\\$`]|\*\*|[A-Za-z_]\w*\s*(\+\+|--)|(\+\+|--)\s*[A-Za-z_]")


def calculate(text: str, value_of: Callable[[str], int] = int, *, wraps: bool = True) -> int:
    if _OTHER_OPERATORS.search(text):
        raise Refused(f"the arithmetic `{text.strip()}`")
    tokens = ["", *reversed(re.findall(r"\w+|\S", text))]  # a stack, with the end at its bottom
    error = BashError(f"`{text.strip()}` is not a whole expression of whole numbers")

    def wrapped(number: int) -> int:
        return (number + 2**63) % 2**64 - 2**63 if wraps else number

    def operand() -> int:
        token = tokens.pop()
        if token in ("+", "-"):
            return wrapped(operand() * (-1 if token == "-" else 1))
        if token == "(":
            inner = total()
            if tokens.pop() == ")":
                return inner
        elif re.fullmatch(r"[A-Za-z_]\w*", token, re.ASCII):
            return value_of(token)
        elif re.fullmatch(r"0[0-7]{0,99}|[1-9][0-9]{0,99}|0[xX][0-9a-fA-F]{1,99}", token):
            return wrapped(int(token, 8) if re.fullmatch("0[0-7]*", token) else int(token, 0))
        raise error

    def product() -> int:
        left = operand()
        while tokens[-1] in ("*", "/", "%"):
            sign, right = tokens.pop(), operand()
            if sign != "*" and not right:
                raise BashError(f"`{text.strip()}` divides by 0")
            quotient = abs(left) // abs(right or 1) * (1 if (left < 0) == (right < 0) else -1)  # towards 0
            left = wrapped({"*": left * right, "/": quotient, "%": left - quotient * right}[sign])
        return left

    def total() -> int:
        left = product()
        while tokens[-1] in ("+", "-"):
            left = wrapped(left + (1 if tokens.pop() == "+" else -1) * product())
        return left

    result = total() if tokens[-1] else 0
    if tokens[-1]:
        raise error
    return result
