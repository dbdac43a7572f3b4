"""The blocks of the README and the docs."""

import re
import shlex

from tests.support.workspace import CHECKOUT

PAGES = {path.stem: path for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def files(page):
    """Those whose first line is a comment with their path."""
    texts = blocks(page, "toml", "python", "bash", "cmake", "cuda")
    named = (re.match(r"(?:#|//) (\S+\.\w+)\n", text) for text in texts)
    return {match[1]: match.string for match in named if match}


def commands(page):
    """Each call of hpcbuild, as its arguments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [
        shlex.split(re.split(" && | >", line)[0], comments=True)[1:] for line in lines if line.startswith("hpcbuild ")
    ]
