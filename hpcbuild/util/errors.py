"""The errors that reach a user. Each kind has an exit code, and each error says what to do."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class HpcbuildError(Exception):
    exit_code: int

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}".strip())
        self.message = message
        self.hint = hint


class VerificationError(HpcbuildError):
    """The image failed its audit or a check."""

    exit_code = 1


class ConfigError(HpcbuildError):
    exit_code = 2


class PrerequisiteError(HpcbuildError):
    exit_code = 3


class BuildError(HpcbuildError):
    """A fetch or a build failed."""

    exit_code = 4


class ErrorCollector:
    """Gathers bad input, so that all of it is reported at once."""

    def __init__(self, found: Iterable[ConfigError] = ()) -> None:
        self._found = {str(error): error for error in found}

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._found[str(error)] = error

    def raise_any(self) -> None:
        match [*self._found.values()]:
            case [only]:
                raise only
            case [_, *_] as errors:
                lines = "\n".join(f"{e.message}. {e.hint}" if e.hint else e.message for e in errors).splitlines()
                raise ConfigError("\n".join(sorted(lines, key=_file_and_line)))


def _file_and_line(text: str) -> tuple[str, int]:
    place = re.match(r"(.+?):([0-9]+): ", text)
    return (place[1], int(place[2])) if place else ("~", 0)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the nearest right word, or else all of them."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{known[nearest[0]]}'?"
    return f"Choose from: {', '.join(known.values())}." if known else ""
