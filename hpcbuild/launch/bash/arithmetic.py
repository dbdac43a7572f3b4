"""Integer arithmetic with + - * / % and parentheses."""

import re
from collections.abc import Callable

from hpcbuild.launch.bash.syntax import BashError, UnsupportedSyntax

_UNSUPPORTED_OPERATORS = re.compile(r"[<>=!&|^~?,#\[\"'\\$`]|\*\*|[A-Za-z_]\w*\s*(\+\+|--)|(\+\+|--)\s*[A-Za-z_]")


def evaluate(text: str, value_of: Callable[[str], int] = int, *, wrap_around: bool = True) -> int:
    """Evaluate an expression. With `wrap_around`, overflow wraps at 64 bits as it does in bash."""
    if _UNSUPPORTED_OPERATORS.search(text):
        raise UnsupportedSyntax(f"the arithmetic expression `{text.strip()}`")
    tokens = ["", *reversed(re.findall(r"\w+|\S", text))]  # a stack, in which "" marks the end of the input
    syntax_error = BashError(f"`{text.strip()}` is not a valid integer expression")

    def wrap(number: int) -> int:
        return (number + 2**63) % 2**64 - 2**63 if wrap_around else number

    def operand() -> int:
        token = tokens.pop()
        if token in ("+", "-"):
            return wrap(operand() * (-1 if token == "-" else 1))
        if token == "(":
            inner = expression()
            if tokens.pop() == ")":
                return inner
        elif re.fullmatch(r"[A-Za-z_]\w*", token, re.ASCII):
            return value_of(token)
        elif re.fullmatch(r"0[0-7]{0,99}|[1-9][0-9]{0,99}|0[xX][0-9a-fA-F]{1,99}", token):
            return wrap(int(token, 8) if re.fullmatch("0[0-7]*", token) else int(token, 0))
        raise syntax_error

    def term() -> int:
        left = operand()
        while tokens[-1] in ("*", "/", "%"):
            operator, right = tokens.pop(), operand()
            if operator != "*" and not right:
                raise BashError(f"division by zero in `{text.strip()}`")
            # Bash truncates towards zero, whereas Python rounds down.
            quotient = abs(left) // abs(right or 1) * (1 if (left < 0) == (right < 0) else -1)
            left = wrap({"*": left * right, "/": quotient, "%": left - quotient * right}[operator])
        return left

    def expression() -> int:
        left = term()
        while tokens[-1] in ("+", "-"):
            left = wrap(left + (1 if tokens.pop() == "+" else -1) * term())
        return left

    result = expression() if tokens[-1] else 0
    if tokens[-1]:
        raise syntax_error
    return result
