"""Gives `make demo` and `make test` the programs and the engine they need, inside the checkout."""

import sys
from pathlib import Path

TOOLS = (Path(__file__).resolve().parents[2] / ".tools").resolve()  # runc takes no path with a link in it


def say(message: str) -> None:
    print(f"testbed: {message}", file=sys.stderr, flush=True)
