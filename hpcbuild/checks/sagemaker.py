"""Rehearses SageMaker's container contract: the image is started as the service starts it, with a small program."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.checks.suite import CheckResult
from hpcbuild.engines.protocol import Engine
from hpcbuild.model.manifest import WORLD_CHECK
from hpcbuild.util import process
from hpcbuild.util.temporary import temporary_directory

_PATIENCE = 120  # seconds, which is also what SageMaker allows after SIGTERM
_PROGRAM = f"""#!/bin/sh
case $SM_HP_CASE in
  success) echo "$* on $SM_CURRENT_HOST: $(cat "$SM_CHANNEL_TRAINING/data")" >"$SM_MODEL_DIR/result" ;;
  failure) echo "the rehearsed fault" >&2; exit 3 ;;
  stop) trap 'echo saved >"$SM_MODEL_DIR/result"; exit' TERM; echo "waiting for SIGTERM"; while :; do sleep 0.1; done ;;
  hosts)
    ! command -v {WORLD_CHECK} || {WORLD_CHECK} 2 || exit
    echo "rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE on $SM_CURRENT_HOST" >"$SM_MODEL_DIR/result" ;;
esac
"""


@dataclass(frozen=True)
class Host:
    """One container of a job."""

    engine: Engine
    name: str

    def wait(self) -> int | None:
        done = process.run_unchecked([self.engine.name, "wait", self.name], timeout=_PATIENCE)
        return int(done.stdout) if not done.returncode else None

    def wait_for(self, text: str) -> None:
        deadline, running = time.monotonic() + _PATIENCE, [self.engine.name, "inspect", "--format={{.State.Running}}"]
        while text not in self.log and time.monotonic() < deadline and "true" in process.run([*running, self.name]):
            time.sleep(0.2)

    def stop(self) -> None:
        process.run_unchecked([self.engine.name, "kill", "--signal=TERM", self.name])

    def read(self, path: str) -> str:
        with temporary_directory() as directory:
            process.run_unchecked([self.engine.name, "cp", f"{self.name}:/opt/ml/{path}", f"{directory}/file"])
            file = Path(directory, "file")
            return file.read_text(errors="replace").strip() if file.is_file() and not file.is_symlink() else ""

    @property
    def log(self) -> str:
        done = process.run_unchecked([self.engine.name, "logs", self.name])
        return done.stdout + done.stderr


@contextmanager
def training_job(
    engine: Engine, image: str, program: str, hyperparameters: Mapping[str, str], count: int = 1
) -> Iterator[list[Host]]:
    """Its hosts share one network that has only loopback, where each has an address of its own."""
    names = [f"algo-{number}" for number in range(1, count + 1)]
    hosts = [Host(engine, f"hpcbuild-{secrets.token_hex(6)}") for _ in names]
    alone = ["--network=none", *(f"--add-host={name}:127.0.0.{number}" for number, name in enumerate(names, 1))]
    with ExitStack() as stack:
        for name, host in zip(names, hosts, strict=True):
            network = alone if host is hosts[0] else [f"--network=container:{hosts[0].name}"]
            flags = ["--pull=never", f"--name={host.name}", "--shm-size=1g", "--env=SAGEMAKER_PROGRAM=program.sh"]
            stack.callback(process.run_unchecked, [engine.name, "rm", "--force", "--volumes", host.name])
            process.run([engine.name, "create", *flags, *network, image, "train"])
            with temporary_directory() as directory:
                resources = {"current_host": name, "hosts": names, "network_interface_name": "lo"}
                _lay_out(Path(directory, "opt/ml"), program, hyperparameters, resources)
                process.run([engine.name, "cp", f"{directory}/opt/.", f"{host.name}:/opt"])
            process.run_unchecked([engine.name, "start", host.name])  # one that cannot start fails its case
        yield hosts


def _lay_out(root: Path, program: str, hyperparameters: Mapping[str, str], resources: Mapping[str, object]) -> None:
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
        entry.chmod(0o777)  # the image may have a user of its own


def _success(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    yield "the exit status", hosts[0].wait(), 0
    yield "the model", hosts[0].read("model/result"), "--case success --max_steps 80 on algo-1: the data"
    yield "the failure file", hosts[0].read("output/failure"), ""


def _failure(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    yield "the exit status", hosts[0].wait(), 3
    yield (
        "whether the failure file has the reason",
        "the rehearsed fault" in hosts[0].read("output/failure")[:1024],
        True,
    )


def _stop(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    hosts[0].wait_for("waiting for SIGTERM")
    hosts[0].stop()
    hosts[0].wait()
    yield "what the program saved", hosts[0].read("model/result"), "saved"


def _hosts(hosts: Sequence[Host]) -> Iterator[tuple[str, object, object]]:
    for rank, host in enumerate(hosts):
        yield f"the exit status of algo-{rank + 1}", host.wait(), 0
        yield "the model", host.read("model/result"), f"rank {rank} of 2 on algo-{rank + 1}"


_CASES = {
    "success": ("a job succeeds", _success),
    "failure": ("a failure gives its reason", _failure),
    "stop": ("SIGTERM reaches the program", _stop),
    "hosts": ("MPI spans two hosts", _hosts),
}


def simulate_training(engine: Engine, image: str, report: Callable[[CheckResult], None]) -> list[CheckResult]:
    if engine.run(image, "command -v train", timeout=_PATIENCE).returncode:
        report(lack := CheckResult("sagemaker: it has `train`", "failed", "Add `sagemaker = {}` to its components."))
        return [lack]
    has_mpi = not engine.run(image, "command -v mpirun", timeout=_PATIENCE).returncode
    results = []
    for case, (title, observe) in _CASES.items():
        name, started, is_mpi = f"sagemaker: {title}", time.monotonic(), case == "hosts"
        settings = {"case": case, "max_steps": "80", "sagemaker_mpi_enabled": str(is_mpi)}
        if is_mpi and not has_mpi:
            results.append(CheckResult(name, "skipped", "the image has no mpirun"))
        else:
            settings |= {"sagemaker_mpi_num_of_processes_per_host": "1"}
            with training_job(engine, image, _PROGRAM, settings, 1 + is_mpi) as hosts:
                errors = (f"{what} is {seen!r}, not {due!r}" for what, seen, due in observe(hosts) if seen != due)
                fault = next(errors, None)
                detail = "\n".join([fault, *hosts[0].log.splitlines()[-15:]]) if fault else ""
            results.append(
                CheckResult(name, "failed" if fault else "passed", detail, round(time.monotonic() - started, 2))
            )
        report(results[-1])
    return results
