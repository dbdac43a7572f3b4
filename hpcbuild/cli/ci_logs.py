"""Folds logs, and writes a job summary, in the CI systems that can."""

import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from hpcbuild.util.temporary import full_disk_errors


def folded(title: str, log: str) -> str | None:
    """None outside such a system."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        token = secrets.token_hex(16)  # or a line that a build prints could pass for a workflow command
        return f"::group::{title}\n::stop-commands::{token}\n{log.rstrip()}\n::{token}::\n::endgroup::\n"
    if os.environ.get("GITLAB_CI") == "true":
        mark = f"{int(time.time())}:stage_{secrets.token_hex(4)}"
        start, end = f"\033[0Ksection_start:{mark}[collapsed=true]\r\033[0K", f"\033[0Ksection_end:{mark}\r\033[0K"
        return f"{start}{title}\n{log.rstrip()}\n{end}\n"
    return None


def add_to_summary(header: Sequence[str], rows: Sequence[Sequence[str]], file: Path | None) -> None:
    """As a Markdown table, to this file and to GitHub's."""
    cells = [[f"`{' '.join(cell.split())}`".replace("|", "\\|") if cell else "" for cell in row] for row in rows]
    text = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *cells])
    for path in filter(None, [file, os.environ.get("GITHUB_STEP_SUMMARY")]):
        with full_disk_errors(Path(path)), Path(path).open("a", encoding="utf-8") as summary:
            summary.write(f"{text}\n")
