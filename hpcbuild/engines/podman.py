"""Podman, as root or rootless."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from hpcbuild.engines.events import BuildRequest, Event, StepOutput, Steps, StepState
from hpcbuild.engines.oci import OciEngine, require_platform
from hpcbuild.model.references import repository_of
from hpcbuild.util import process
from hpcbuild.util.errors import PrerequisiteError

_INSTALL = "Install Podman 5 or later."
_STAGE = re.compile(r"(?m)^FROM (?:--\S+ )*(\S+) AS (\S+)\n")
_STEP = re.compile(r"(?:\[(\d+)/\d+\] )?STEP (\d+)/(\d+): (.*)")


class Podman(OciEngine):
    name = "podman"

    @classmethod
    def connect(cls, cache: Path | None = None) -> Self:
        if not shutil.which("podman"):
            raise PrerequisiteError("there is no podman on PATH", _INSTALL)
        done = process.run_unchecked(["podman", "info", "--format=json"], timeout=60)
        if done.returncode:
            cause = " ".join(done.stderr.strip().splitlines()[-1:])
            raise PrerequisiteError(f"Podman does not work: {cause}", "Mend what `podman info` complains of.")
        return cls(json.loads(done.stdout))

    @property
    def version(self) -> str:
        return str(self.info["version"]["Version"])

    @property
    def identity(self) -> str:
        return str(self.info["store"]["graphRoot"])

    @property
    def cores(self) -> int:
        return int(self.info["host"]["cpus"])

    def require_builder(self, platform: str | None = None) -> None:
        if int(self.version.partition(".")[0]) < 5:
            raise PrerequisiteError(f"Podman {self.version} is too old for here-documents in a Dockerfile", _INSTALL)
        host = self.info["host"]
        if host.get("serviceIsRemote"):
            raise PrerequisiteError(
                "this Podman is a remote client, as on macOS and Windows, so it cannot export fetched sources",
                "Use Docker, or run hpcbuild on the Linux machine that runs Podman, without CONTAINER_HOST.",
            )
        require_platform(platform, host["arch"], lambda other: other in host.get("emulatedArchitectures", ()))

    def push(self, reference: str) -> str:
        with tempfile.NamedTemporaryFile() as file:
            self._push(reference, "--quiet", "--format=v2s2", f"--digestfile={file.name}")
            return Path(file.name).read_text().strip()

    def is_local_only(self, reference: str) -> bool:
        """Podman gives every image a digest, but files a local one with a short name under localhost."""
        digests = self.digests(reference)
        return bool(self.image_id(reference)) and all(entry.startswith("localhost/") for entry in digests)

    def pull(self, reference: str, platform: str | None) -> str | None:
        """A short name means Docker Hub, as it does to Docker, and not whatever registries.conf lists."""
        first, slash, _ = reference.partition("/")
        has_host = slash and (re.search("[.:]", first) or first == "localhost")
        return super().pull(reference if has_host else f"docker.io/{reference}", platform)

    def import_rootfs(self, archive: Path, reference: str, platform: str) -> None:
        architecture = f"--arch={platform.removeprefix('linux/')}"
        process.run(["podman", "import", architecture, '--change=CMD ["bash"]', archive, reference])

    def build(self, request: BuildRequest) -> Iterator[Event]:
        command = ["podman", "build", "--layers", "--pull=never", "--force-rm", "--identity-label=false"]
        for repository in {*map(repository_of, request.caches)}:  # it tags each step by its key
            command += [f"--cache-from={repository}", f"--cache-to={repository}"]
        stages = [name for _, name in _STAGE.findall(request.text)]
        return self.build_by(command, replace(request, text=_keyed_by_inputs(request)), _Reader(stages))

    def _output_flag(self, directory: Path) -> str:
        return f"--output=type=local,dest={directory}"

    def gpu_options(self) -> dict[str, Sequence[str]]:
        return {"CDI": ["--device=nvidia.com/gpu=all", "--security-opt=label=disable"]}


def _keyed_by_inputs(request: BuildRequest) -> str:
    """Not every Podman looks at what a step mounts before it reuses the step. An argument makes sure."""
    head, *parts = _STAGE.split(request.text)
    keys = {stage: directory.name for stage, directory in request.contexts.items()}  # the hash of its content
    written = [head]
    for header, parent, name, body in zip(_STAGE.finditer(request.text), *(parts[n::3] for n in range(3)), strict=True):
        mounted = [keys.get(stage, "") for stage in re.findall(r"--mount=from=([^,\s]+)", body)]
        used = [keys.get(stage, stage) for stage in (parent, *re.findall(r"from=([^,\s]+)", body))]
        keys.setdefault(name, _hash([re.sub(r"(?m)^#.*\n", "", body), *used]))
        written += [header[0], f"ARG HPCBUILD_MOUNTS={_hash(mounted)}\n" if mounted else "", body]
    return "".join(written)


def _hash(texts: Sequence[str]) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()


class _Reader(Steps):
    """Stages are built one after another, so output belongs to the step that was announced last."""

    def __init__(self, stages: Sequence[str]) -> None:
        super().__init__()
        self._stages = stages
        self._last_run: StepState | None = None

    def read(self, line: str) -> Sequence[StepState | StepOutput] | None:
        step = _STEP.fullmatch(line.rstrip("\n"))
        is_between = not self.current or not self.current.command.startswith("RUN ")
        self._last_run = self._last_run if is_between else self.current
        if step and (is_between or step[2] == "1") and int(step[1] or 1) <= len(self._stages):
            return self.start(self._stages[int(step[1] or 1) - 1], step[4], is_last=step[2] == step[3])
        if re.fullmatch(r"--> (Using cache [0-9a-f]+|[0-9a-f]{12})\n|(\[\d+/\d+\] )?COMMIT\b.*\n", line):
            return self.finish(cached="Using cache" in line)
        if line.startswith("Error: building at STEP"):
            if line.startswith('Error: building at STEP "RUN '):  # Podman may have announced the next stage already
                self.current = self._last_run or self.current
            status = re.search(r"exit status (\d+)$", line)
            return self.finish(error=f"exit code: {status[1]}" if status else line.rpartition('": ')[2].strip())
        return self.output(line)
