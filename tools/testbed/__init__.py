"""Provides the programs and the engine that `make demo` and `make test` need, inside the checkout."""

import sys
from pathlib import Path

TOOLS = (Path(__file__).resolve().parents[2] / ".tools").resolve()  # runc rejects a path that contains a symlink


def say(message: str) -> None:
    print(f"testbed: {message}", file=sys.stderr, flush=True)
