"""Compares the time and memory of the audit and cuobjdump, as whole processes, and prints a table."""

import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tools.nvidia_files import cuobjdump, library

RUNS = 5
AUDIT_COMMAND = [sys.executable, "-m", "hpcbuild", "audit"]


def measure(argv: Sequence[str | Path]) -> tuple[float, float]:
    """Run a command and return its duration in seconds and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def print_row(name: str, runs: Sequence[tuple[float, float]]) -> float:
    """Print the table row for a command and return its median time."""
    seconds = statistics.median(seconds for seconds, _ in runs)
    print(f"| {name} | {seconds:.2f} s | {max(memory for _, memory in runs):.0f} MB |", flush=True)
    return seconds


def compare_audit() -> None:
    cudf, cuobjdump_path = library("libcudf.so"), cuobjdump()
    # Alternate the commands, so that both run under the same load. The first round only fills the page cache.
    rounds = [
        (measure([cuobjdump_path, "-lelf", cudf]), measure([*AUDIT_COMMAND, cudf, "--sm", "70,80"]))
        for _ in range(RUNS + 1)
    ][1:]
    print("| Command | Median time | Peak memory |\n|---|---|---|")
    cuobjdump_seconds = print_row("`cuobjdump -lelf libcudf.so`", [first for first, _ in rounds])
    audit_seconds = print_row("`hpcbuild audit libcudf.so --sm 70,80`", [second for _, second in rounds])
    for copies, description in ((1, "one copy of the library"), (4, "four copies")):
        with tempfile.TemporaryDirectory(dir=cudf.parent) as directory:
            with tarfile.open(Path(directory, "files.tar"), "w") as archive:
                for number in range(copies):
                    archive.add(cudf, f"libcudf{number}.so")
            print_row(
                f"`hpcbuild audit` on a tar archive with {description}",
                [measure([*AUDIT_COMMAND, Path(directory, "files.tar")])],
            )
    print(
        f"\nThe audit is {cuobjdump_seconds / audit_seconds:.1f} times as fast as cuobjdump, on {os.cpu_count()} cores."
    )
