"""The errors that are shown to users. Each class has an exit code, and each error can have a hint."""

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
    """An argument, an image file, a recipe or another input is invalid."""

    exit_code = 2


class PrerequisiteError(HpcbuildError):
    """The host is missing something that the command requires, such as an engine or disk space."""

    exit_code = 3


class BuildError(HpcbuildError):
    """A fetch or a build failed."""

    exit_code = 4


class ErrorCollector:
    """Collects configuration errors, so that they can all be reported at once."""

    def __init__(self, errors: Iterable[ConfigError] = ()) -> None:
        self._errors = {str(error): error for error in errors}

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._errors[str(error)] = error

    def raise_if_any(self) -> None:
        """Raise the collected errors, if there are any, as one error that is sorted by file and line."""
        match [*self._errors.values()]:
            case [only]:
                raise only
            case [_, *_] as errors:
                lines = "\n".join(f"{e.message}. {e.hint}" if e.hint else e.message for e in errors).splitlines()
                raise ConfigError("\n".join(sorted(lines, key=_file_and_line)))


def _file_and_line(text: str) -> tuple[str, int]:
    """Return the sort key of an error line. Lines without a location sort last."""
    location = re.match(r"(.+?):([0-9]+): ", text)
    return (location[1], int(location[2])) if location else ("~", 0)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the closest valid choice, or lists all the choices if none is close."""
    by_lowercase = {choice.lower(): choice for choice in sorted(choices)}
    if closest := get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean '{by_lowercase[closest[0]]}'?"
    return f"Choose from: {', '.join(by_lowercase.values())}." if by_lowercase else ""
