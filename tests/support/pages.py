"""Extracts the code blocks of the README and the docs."""

import re
import shlex

from tests.support.workspace import CHECKOUT

PAGES = {path.stem: path for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def files(page):
    """Return the blocks that start with a file path in a comment, by that path."""
    texts = blocks(page, "toml", "python", "bash", "cmake", "cuda")
    matches = (re.match(r"(?:#|//) (\S+\.\w+)\n", text) for text in texts)
    return {match[1]: match.string for match in matches if match}


def commands(page):
    """Return the arguments of each hpcbuild command on the page."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [
        shlex.split(re.split(" && | >", line)[0], comments=True)[1:] for line in lines if line.startswith("hpcbuild ")
    ]
