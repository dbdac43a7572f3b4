"""Simulates SageMaker training jobs locally: starts the image as the service does, with a small test program."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hpcbuild.checks.suite import CheckResult
from hpcbuild.engines.protocol import Container, ContainerSpec, Engine
from hpcbuild.model.manifest import WORLD_CHECK
from hpcbuild.util.temporary import temporary_directory

_TIMEOUT = 120  # seconds, which is also what SageMaker allows after SIGTERM
_PROGRAM = f"""#!/bin/sh
case $SM_HP_CASE in
  success) echo "$* on $SM_CURRENT_HOST: $(cat "$SM_CHANNEL_TRAINING/data")" >"$SM_MODEL_DIR/result" ;;
  failure) echo "the simulated error" >&2; exit 3 ;;
  stop) trap 'echo saved >"$SM_MODEL_DIR/result"; exit' TERM; echo "waiting for SIGTERM"; while :; do sleep 0.1; done ;;
  hosts)
    ! command -v {WORLD_CHECK} || {WORLD_CHECK} 2 || exit
    echo "rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE on $SM_CURRENT_HOST" >"$SM_MODEL_DIR/result" ;;
esac
"""


@dataclass(frozen=True)
class Host:
    """One container of a job."""

    container: Container

    def wait(self) -> int | None:
        return self.container.wait(_TIMEOUT)

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while text not in self.log and time.monotonic() < deadline and self.container.is_running():
            time.sleep(0.2)

    def stop(self) -> None:
        self.container.terminate()

    def read(self, path: str) -> str:
        return self.container.read_file(f"/opt/ml/{path}").decode(errors="replace").strip()

    @property
    def log(self) -> str:
        return self.container.logs()


@contextmanager
def training_job(
    engine: Engine, image: str, program: str, hyperparameters: Mapping[str, str], count: int = 1
) -> Iterator[list[Host]]:
    """Start a job and yield its hosts. They share a loopback-only network, in which each has its own IP address."""
    names = [f"algo-{number}" for number in range(1, count + 1)]
    first = ContainerSpec(
        image,
        ["train"],
        env={"SAGEMAKER_PROGRAM": "program.sh"},
        hosts={name: f"127.0.0.{number}" for number, name in enumerate(names, 1)},
        shared_memory="1g",
    )
    hosts: list[Host] = []
    with ExitStack() as stack:
        for name in names:
            spec = replace(first, network=f"container:{hosts[0].container.name}", hosts={}) if hosts else first
            container = stack.enter_context(engine.create_container(spec))
            with temporary_directory() as directory:
                resources = {"current_host": name, "hosts": names, "network_interface_name": "lo"}
                _write_job_files(directory / "ml", program, hyperparameters, resources)
                container.copy_in(directory, "/opt")
            container.start()
            hosts.append(Host(container))
        yield hosts


def _write_job_files(
    root: Path, program: str, hyperparameters: Mapping[str, str], resources: Mapping[str, object]
) -> None:
    files = {
        "code/program.sh": program,
        "input/config/hyperparameters.json": json.dumps(hyperparameters),
        "input/config/resourceconfig.json": json.dumps(resources),
        "input/config/inputdataconfig.json": json.dumps({"training": {"TrainingInputMode": "File"}}),
        "input/data/training/data": "the data",
        "model/.keep": "",
        "output/data/.keep": "",
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for entry in (root, *root.rglob("*")):
        entry.chmod(0o777)  # the image may run as a user other than root


def _observe_success(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    yield "the exit status", hosts[0].wait(), 0
    yield "the model", hosts[0].read("model/result"), "--case success --max_steps 80 on algo-1: the data"
    yield "the failure file", hosts[0].read("output/failure"), ""


def _observe_failure(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    yield "the exit status", hosts[0].wait(), 3
    yield (
        "whether the failure file contains the error",
        "the simulated error" in hosts[0].read("output/failure")[:1024],
        True,
    )


def _observe_stop(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    hosts[0].wait_for("waiting for SIGTERM")
    hosts[0].stop()
    hosts[0].wait()
    yield "what the program saved", hosts[0].read("model/result"), "saved"


def _observe_hosts(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    for rank, host in enumerate(hosts):
        yield f"the exit status of algo-{rank + 1}", host.wait(), 0
        yield "the model", host.read("model/result"), f"rank {rank} of 2 on algo-{rank + 1}"


_CASES = {
    "success": ("a job succeeds", _observe_success),
    "failure": ("a failure gives its reason", _observe_failure),
    "stop": ("SIGTERM reaches the program", _observe_stop),
    "hosts": ("MPI spans two hosts", _observe_hosts),
}


def simulate_training(engine: Engine, image: str, report: Callable[[CheckResult], None]) -> list[CheckResult]:
    if engine.run(image, "command -v train", timeout=_TIMEOUT).returncode:
        report(failure := CheckResult("sagemaker: it has `train`", "failed", "Add `sagemaker = {}` to its components."))
        return [failure]
    has_mpi = not engine.run(image, "command -v mpirun", timeout=_TIMEOUT).returncode
    results = []
    for case, (title, observe) in _CASES.items():
        name, started, is_mpi = f"sagemaker: {title}", time.monotonic(), case == "hosts"
        settings = {"case": case, "max_steps": "80", "sagemaker_mpi_enabled": str(is_mpi)}
        if is_mpi and not has_mpi:
            results.append(CheckResult(name, "skipped", "the image has no mpirun"))
        else:
            settings |= {"sagemaker_mpi_num_of_processes_per_host": "1"}
            with training_job(engine, image, _PROGRAM, settings, 1 + is_mpi) as hosts:
                errors = (
                    f"{subject} is {actual!r}, expected {expected!r}"
                    for subject, actual, expected in observe(hosts)
                    if actual != expected
                )
                error = next(errors, None)
                detail = "\n".join([error, *hosts[0].log.splitlines()[-15:]]) if error else ""
            results.append(
                CheckResult(name, "failed" if error else "passed", detail, round(time.monotonic() - started, 2))
            )
        report(results[-1])
    return results
