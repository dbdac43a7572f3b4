"""The errors that reach a user. Each kind has an exit code, and each error says what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class HpcbuildError(Exception):
    exit_code: int

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}".strip())
        self.message = message
        self.hint = hint


class ProofFailed(HpcbuildError):
    """The image failed its audit or a check."""

    exit_code = 1


class BadInput(HpcbuildError):
    exit_code = 2


class MachineLacks(HpcbuildError):
    exit_code = 3


class StepFailed(HpcbuildError):
    """A fetch or a build failed."""

    exit_code = 4


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the nearest right word, or else all of them."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{known[nearest[0]]}'?"
    return f"Choose from: {', '.join(known.values())}." if known else ""
