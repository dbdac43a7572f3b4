"""Says why a build failed, in the few lines that matter."""

import re
from pathlib import Path

from hpcbuild.engines.events import StepState
from hpcbuild.model.stages import FINAL_STAGES, component_of
from hpcbuild.util.errors import BuildError, HpcbuildError, PrerequisiteError
from hpcbuild.util.process import is_disk_full

_ERROR = re.compile(
    r"(?i)\b(error|fatal)\b ?[:(]|CMake Error|undefined reference|^E: |FAILED|No such file|not found$|\bKilled\b"
)
_CONFIGURE_LOG = re.compile(r"^hpcbuild: the (end of|errors in) ", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(
    r"exit code: 137|Error 137|died due to signal 9|Killed signal|fatal error: Killed|^Killed$", re.MULTILINE
)
_JOB_COUNT = re.compile(r"hpcbuild: jobs: (\d+)")
_REBUILDING = re.compile(r"(?m)^hpcbuild: rebuilding (.+)$")  # from render/scripts/make.pl
_NO_NETWORK = re.compile(r"Temporary failure (in name )?resol|Could not resolve|network bridge not found")


def excerpt(output: str) -> list[str]:
    """The first errors with their context, the last lines, and what the step showed of configure's log."""
    log = _CONFIGURE_LOG.search(output)
    lines = [line for line in output[: log.start() if log else None].splitlines() if line.strip()]
    errors = [n for n, line in enumerate(lines) if _ERROR.search(line) and not line.startswith("checking ")]
    wanted = {n + offset for n in errors[:3] for offset in range(-1, 4)} | set(range(len(lines) - 6, len(lines)))
    shown: list[str] = []
    for n, line in enumerate(lines):
        if n in wanted:
            shown += ["..."] if shown and n - 1 not in wanted else []
            shown.append(line)
    shown += output[log.start() :].splitlines()[:40] if log else []
    return [line if len(line) <= 240 else f"{line[:120]} ... {line[-115:]}" for line in shown]


def _not_rebuilt(output: str) -> str | None:
    """A file from the host whose rule needs a missing program or a network."""
    status = r"\d+" if _NO_NETWORK.search(output) else "127"
    targets = [Path(name).name for name in re.findall(rf"\*\*\* \[(?:.*?: )?(.+)\] Error {status}\b", output)]
    return next((path for path in _REBUILDING.findall(output) if Path(path).name in targets), None)


class BuildFailed(BuildError):
    """`component` is set where `hpcbuild shell` can open the stage that failed."""

    component: str | None = None


def explain(step: StepState | None, output: str, engine_said: str, log: Path, jobs: int) -> HpcbuildError:
    error = _failure(step, output, engine_said, log, jobs)
    if is_disk_full(f"{output}{engine_said}{step and step.error}"):
        remedy = "The engine's disk is full. Make room, and run this again: finished stages are kept."
        return PrerequisiteError(error.message, f"{remedy}\n{error.hint}")
    return error


def _failure(step: StepState | None, output: str, engine_said: str, log: Path, jobs: int) -> BuildFailed:
    hints = [f"The whole log is in {log}"]
    if "max depth exceeded" in f"{engine_said}{step and step.error}":
        hints.insert(0, "The image would have more than Docker's 125 layers. Use a base image with fewer layers.")
    if file := _not_rebuilt(output):
        hints.insert(
            0,
            f"{file} is in the source, and could not be rebuilt. Add its tools to packages.build. "
            f'To use the file as it is, add prebuilt = ["{file}"] to the source.',
        )
    if step is None:
        said = engine_said.strip().splitlines()[-1:] or ["it gave no reason"]
        return BuildFailed(f"the engine failed: {said[0]}", "\n".join(hints))
    told, output = _JOB_COUNT.search(output), _JOB_COUNT.sub("", output)
    status = re.search(r"exit code: (\d+)$", step.error)
    lines = excerpt(output) if status else [step.error[-400:]]
    if _OUT_OF_MEMORY.search(f"{output}\n{step.error[-20:]}"):
        jobs = int(told[1]) if told else jobs
        remedy = f"Try --jobs {jobs // 2}." if jobs > 1 else "It ran one job, so give the builder more memory."
        hints.insert(0, f"A process was killed, most likely for want of memory. {remedy}")
    elif _NO_NETWORK.search(output + step.error):
        offline = step.command.startswith("RUN --network=none")
        declare = "Build steps have no network. Make the download a source, or set `network = true`."
        use_host = 'Containers cannot reach the mirrors. Try --network host, or network = "host" in hpcbuild.toml.'
        hints.insert(0, declare if offline else use_host)
    how = f" with exit status {status[1]}" if status else ""
    error = BuildFailed("\n  ".join([f"{component_of(step.stage)} failed{how}:", *lines]), "\n".join(hints))
    error.component = step.stage if "." not in step.stage and step.stage not in FINAL_STAGES else None
    return error
