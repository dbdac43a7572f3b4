"""The grammar of image references, as Docker defines it."""

import re

PATH_COMPONENT = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"

REPOSITORY = rf"([A-Za-z0-9.-]+(:[0-9]+)?/)?{PATH_COMPONENT}(/{PATH_COMPONENT})*"

TAGGED_REFERENCE = rf"{REPOSITORY}(:\w[\w.-]{{0,127}})?"


def repository_of(reference: str) -> str:
    """Return an image reference without its tag and digest."""
    return re.sub(r"(:[^:/@]*)?(@.*)?$", "", reference, count=1)
