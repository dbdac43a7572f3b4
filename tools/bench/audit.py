"""Times the audit beside cuobjdump, as whole processes, and prints a table."""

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
AUDIT = [sys.executable, "-m", "hpcbuild", "audit"]


def measure(argv: Sequence[str | Path]) -> tuple[float, float]:
    """Seconds, and the most memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def report(name: str, runs: Sequence[tuple[float, float]]) -> float:
    seconds = statistics.median(seconds for seconds, _ in runs)
    print(f"| {name} | {seconds:.2f} s | {max(memory for _, memory in runs):.0f} MB |", flush=True)
    return seconds


def compare_audit() -> None:
    cudf, peer = library("libcudf.so"), cuobjdump()
    # In turns, so that both meet the same machine. The first round only fills the page cache.
    rounds = [(measure([peer, "-lelf", cudf]), measure([*AUDIT, cudf, "--sm", "70,80"])) for _ in range(RUNS + 1)][1:]
    print("| Command | Median time | Most memory |\n|---|---|---|")
    theirs = report("`cuobjdump -lelf libcudf.so`", [first for first, _ in rounds])
    ours = report("`hpcbuild audit libcudf.so --sm 70,80`", [second for _, second in rounds])
    for copies in (1, 4):
        with tempfile.TemporaryDirectory(dir=cudf.parent) as directory:
            with tarfile.open(Path(directory, "files.tar"), "w") as archive:
                for number in range(copies):
                    archive.add(cudf, f"libcudf{number}.so")
            report(f"`hpcbuild audit` on a tar with {copies} of it", [measure([*AUDIT, Path(directory, "files.tar")])])
    print(f"\nThe audit is {theirs / ours:.1f} times as fast, on {os.cpu_count()} cores.")
