"""Falls back to mirrors when a server fails."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from hpcbuild.util.errors import BuildError

T = TypeVar("T")


def with_mirrors(url: str, mirrors: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the URL itself, followed by its equivalent on each mirror of one of its prefixes."""
    prefixes = [prefix for prefix in mirrors if url.startswith(prefix)]
    mirror_urls = [mirror + url.removeprefix(prefix) for prefix in prefixes for mirror in mirrors[prefix]]
    return [url, *mirror_urls]


def try_in_order(urls: Sequence[str], attempt: Callable[[str], T]) -> T:
    """Return the result for the first URL that works. If none does, raise one error with all the messages."""
    errors = []
    for url in urls:
        try:
            return attempt(url)
        except BuildError as error:
            errors.append(error)
    raise BuildError("\n".join(error.message for error in errors), errors[0].hint)
