"""Keeps the user's text out of a block's commands until they are final."""

import re

from hpcbuild.util.quoting import quote

_PLACEHOLDER = re.compile(r"@([0-9]{6})@")


class Placeholders:
    """HPCCM quotes few values, sorts configure's flags and drops duplicates. It leaves a placeholder intact.

    Placeholders sort after a block's own flags, in the order of their creation.
    """

    def __init__(self) -> None:
        self._texts: list[str] = []

    def code(self, text: str) -> str:
        """Return a placeholder for shell code."""
        self._texts.append(text)
        return f"@{len(self._texts) - 1:06}@"

    def argument(self, text: str) -> str:
        """Return a placeholder for one argument of a command."""
        return self.code(quote(text))

    def value(self, text: str) -> str:
        """Return a placeholder only if the text needs quotes. Some blocks adapt to the name of the compiler."""
        return text if re.fullmatch(r"[\w/.+=-]+", text, re.ASCII) else self.argument(text)

    @staticmethod
    def is_code(command: str) -> bool:
        return bool(_PLACEHOLDER.fullmatch(command))

    def expand(self, command: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self._texts[int(match[1])], command)
