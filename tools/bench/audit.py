"""Compares the time and memory of the audit with cuobjdump and with an earlier commit, as whole processes."""

import compileall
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
from tools.stock import root_file_system
from tools.testbed import TOOLS

RUNS = 5
ARCHIVE_RUNS = 3
AUDIT_COMMAND = [sys.executable, "-m", "hpcbuild", "audit"]
EARLIER_COMMIT = "0381840"  # before the rules for symbols, kernels, CPUs and start-up
TARGET_RATIO = 1.5
CHECKOUT = Path(__file__).resolve().parents[2]


def measure(argv: Sequence[str | Path], checkout: Path = CHECKOUT) -> tuple[float, float]:
    """Run a command in a checkout, and return its duration in seconds and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, cwd=checkout)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{argv[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def median_seconds(runs: Sequence[tuple[float, float]]) -> float:
    return statistics.median(seconds for seconds, _ in runs)


def print_row(name: str, runs: Sequence[tuple[float, float]]) -> float:
    """Print the table row for a command and return its median time."""
    seconds = median_seconds(runs)
    print(f"| {name} | {seconds:.2f} s | {max(memory for _, memory in runs):.0f} MB |", flush=True)
    return seconds


def compare_with_cuobjdump() -> None:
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


def compare_with_earlier_commit() -> None:
    with root_file_system("torch") as root, tempfile.TemporaryDirectory(dir=TOOLS) as directory:
        earlier, archive = Path(directory), Path(directory, "root.tar")
        source = subprocess.check_output(["git", "archive", EARLIER_COMMIT, "hpcbuild"], cwd=CHECKOUT)
        subprocess.run(["tar", "-xC", earlier], input=source, check=True)
        compileall.compile_dir(earlier, quiet=1)
        subprocess.run(["tar", "-cf", archive, "-C", root, "."], check=True)
        os.sync()  # or the first runs would compete with the writing of the archive
        subject = f"PyTorch in Debian, {archive.stat().st_size / 1e9:.1f} GB"
        print(f"| {subject} | Median time | At commit {EARLIER_COMMIT} | Ratio | Target ratio |\n|---|---|---|---|---|")
        for name, target, count in (("As a directory", root, RUNS), ("As a tar archive", archive, ARCHIVE_RUNS)):
            argv = [*AUDIT_COMMAND, str(target), "--sm", "80,90"]
            rounds = [(measure(argv), measure(argv, earlier)) for _ in range(count + 1)][1:]
            now, before = map(median_seconds, zip(*rounds, strict=True))
            status = "met" if now / before <= TARGET_RATIO else "**missed**"
            print(
                f"| {name} | {now:.1f} s | {before:.1f} s | {now / before:.2f} | {TARGET_RATIO}, {status} |", flush=True
            )


def compare_audit() -> None:
    compare_with_cuobjdump()
    print()
    compare_with_earlier_commit()
