"""Moves a release tag to an image that has passed its checks on a GPU."""

import json
from collections.abc import Sequence
from pathlib import Path

from hpcbuild.util.errors import ConfigError, VerificationError
from hpcbuild.util.files import read_text


def require_gpu_report(report_file: Path, digest: str) -> None:
    """The report must be a pass on a GPU, of this very digest."""
    remedy = "Run `hpcbuild test REF@DIGEST --require-gpu --json` on a GPU, and pass its output."
    try:
        report = json.loads(read_text(report_file))
        tested, statuses = [*report["digests"]], [(check["name"], check["status"]) for check in report["checks"]]
        on_a_gpu = report["require_gpu"] is True and bool(report["gpus"])
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{report_file} is not a report of `hpcbuild test --json`", remedy) from None
    if digest not in tested:
        raise VerificationError(
            f"{report_file} is of {', '.join(tested) or 'an image with no digest'}, not {digest}", remedy
        )
    if not on_a_gpu:
        raise VerificationError(f"{report_file} is not of a run with --require-gpu", remedy)
    require_passed(statuses)


def require_passed(statuses: Sequence[tuple[str, str]]) -> None:
    if unproven := [f"{name} ({status})" for name, status in statuses if status != "passed"]:
        raise VerificationError(f"these checks did not pass: {', '.join(unproven)}", "The tag has not moved.")
