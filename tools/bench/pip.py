"""Adds a small package to a large Python environment, with hpcbuild and with a plain Dockerfile."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hpcbuild.sources.credentials import Credentials
from hpcbuild.util.temporary import temporary_directory
from tools.bench.harness import Harness, TimedRun
from tools.bench.scenarios import Comparison

LARGE_REQUIREMENTS = ("torch==2.9.1", "numpy")
_SMALL_PACKAGE = "tabulate"
_BASELINE = "A Dockerfile with `pip install -r`"


def add_package(harness: Harness, requirements: Sequence[str]) -> Iterator[Comparison]:
    with harness.registry() as host:
        (ours, our_bytes), (theirs, their_bytes) = (
            _measure(harness, build, requirements, f"{host}/{name}:latest")
            for name, build in (("with-hpcbuild", _build_with_hpcbuild), ("baseline", _build_baseline))
        )
    name = "One small package added"
    yield Comparison(f"{name}: build and push", ours.seconds, _BASELINE, theirs.seconds, 0.2, profile=ours)
    yield Comparison(f"{name}: pushed bytes", our_bytes / 1e6, _BASELINE, their_bytes / 1e6, 0.2, "MB")


def _measure(
    harness: Harness, build: Callable[[Harness, Sequence[str], str], TimedRun], requirements: Sequence[str], tag: str
) -> tuple[TimedRun, int]:
    """Return the second build and the bytes that it pushed. A daemon for each side halves the disk space."""
    with harness.fresh_machine("pip", with_bases=False) as machine:
        (harness.directory / "stack/empty.toml").write_text('base = "debian:12"')
        machine.run("hpcbuild", "build", "empty.toml", "--base=bootstrap", "--network=host")  # creates the base image
        build(machine, requirements, tag)
        os.sync()  # the second build must not wait for the writes of the first
        stored = harness.registry_bytes()
        rebuild = build(machine, [*requirements, _SMALL_PACKAGE], tag)
        machine.run_in_image(tag, f"python3 -c 'import {_SMALL_PACKAGE}'")
        return rebuild, harness.registry_bytes() - stored


def _build_with_hpcbuild(machine: Harness, requirements: Sequence[str], tag: str) -> TimedRun:
    (machine.directory / "stack/pip.toml").write_text(f'base = "debian:12"\npip = {json.dumps(requirements)}\n')
    flags = ("--base=bootstrap", "--network=host", f"--tag={tag}", "--push", "--json")
    return machine.run("hpcbuild", "build", "pip.toml", *flags)


def _build_baseline(machine: Harness, requirements: Sequence[str], tag: str) -> TimedRun:
    (machine.directory / "stack/requirements.txt").write_text("\n".join(requirements))
    with temporary_directory() as secrets:
        for name, content in Credentials().client_secrets().items():
            (secrets / name).write_bytes(content)
        flags = [f"--secret=id={file.name},src={file}" for file in secrets.iterdir()]
        built = machine.docker_build("--file=pip.Dockerfile", f"--tag={tag}", *flags)
    return replace(built, seconds=built.seconds + machine.run("docker", "push", tag).seconds)
