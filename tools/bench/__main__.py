"""Usage: python -m tools.bench [SCENARIO...]. With none, all of them. Prints Markdown tables."""

import compileall
import os
import signal
import sys
from collections.abc import Iterable, Sequence

from tools.bench.audit import compare_audit
from tools.bench.rig import lay_out
from tools.bench.scenarios import Builds, Row, render, scale, source
from tools.testbed import TOOLS

BUILDS = ("cold", "ccache", "unchanged", "size", "line", "sm", "registry", "option", "pruned")
QUICK = {"render": render, "scale": scale, "source": source}


def show(rows: Iterable[Row], shown: list[Row]) -> None:
    for row in rows:
        if not shown:
            print("| Scenario | hpcbuild | Peer | Ratio | Target |\n|---|---|---|---|---|")
        shown.append(row)
        ratio = row.ours / row.theirs
        verdict = f"{row.target:g}, {'met' if ratio <= row.target else '**missed**'}" if row.target else ""
        ours, theirs = (f"{value:,.{2 if value < 10 else 0}f} {row.unit}" for value in (row.ours, row.theirs))
        print(f"| {row.name} | {ours} | {theirs} | {ratio:.2f} | {verdict} |", flush=True)


def show_profiles(rows: Sequence[Row]) -> None:
    print("\n| Scenario | Seconds | In each stage that ran, side by side | Audit and checks |\n|---|---|---|---|")
    for name, run in ((row.name, row.profile) for row in rows if row.profile):
        stages = ", ".join(f"{s['name']} {s['seconds']:.0f}" for s in run.image["stages"] if not s["cached"])
        print(f"| {name} | {run.seconds:.0f} | {stages} | {run.image['proof_seconds']:.1f} |")


def main(wanted: Sequence[str]) -> None:
    known = [*QUICK, *BUILDS, "audit"]
    if unknown := {*wanted} - {*known}:
        sys.exit(f"unknown scenario {min(unknown)}. Choose from: {', '.join(known)}")
    wanted = wanted or known
    compileall.compile_dir(TOOLS.parent / "hpcbuild", quiet=1)  # as pip does for the peer
    builds = [name for name in BUILDS if name in wanted]
    rig = lay_out(TOOLS / "bench", with_sources=bool(builds))
    rows: list[Row] = []
    for name in filter(wanted.__contains__, QUICK):
        show(QUICK[name](rig), rows)
    if builds:
        with rig.new_machine("first") as machine:
            both = Builds(machine)
            for name in builds:
                show(getattr(both, name)(), rows)
        show_profiles(rows)
    if "audit" in wanted:
        print()
        compare_audit()
    print(f"\nOn {os.cpu_count()} cores.")


# As Ctrl-C does, so that its engines are stopped.
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
main(sys.argv[1:])
