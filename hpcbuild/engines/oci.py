"""What the command lines of Docker and Podman have in common."""

import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from subprocess import CompletedProcess
from typing import IO, Any

from hpcbuild.engines.events import BuildRequest, Event, ProgressReader, follow
from hpcbuild.engines.protocol import Engine
from hpcbuild.model.references import repository_of
from hpcbuild.util import process
from hpcbuild.util.errors import BuildError, ConfigError, PrerequisiteError
from hpcbuild.util.temporary import temporary_directory

_ARCHITECTURES = {"x86_64": "linux/amd64", "aarch64": "linux/arm64", "amd64": "linux/amd64", "arm64": "linux/arm64"}
# Clients before 26.1 also print the first of these when a container merely fails to start.
_MAY_BE_GONE = re.compile(r"(?i)(error waiting for container|(cannot|failed to) connect to the docker).*")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def require_platform(platform: str | None, machine: str, emulates: Callable[[str], bool] = lambda _: False) -> None:
    native = _ARCHITECTURES.get(machine, machine)
    if platform and platform != native and not emulates(platform):
        hint = f"Pass --platform {native}, or build on a {platform} machine."
        raise PrerequisiteError(f"this engine cannot build for {platform}", hint)


class OciEngine(Engine):
    def __init__(self, info: Mapping[str, Any]) -> None:
        self.info = info

    def image_id(self, reference: str, platform: str | None = None) -> str | None:
        template = "--format={{.Id}} {{.Os}}/{{.Architecture}}"
        found = process.run_unchecked([self.name, "image", "inspect", template, "--", reference]).stdout.split()
        return f"sha256:{found[0].removeprefix('sha256:')}" if found and platform in (None, found[1]) else None

    def config(self, reference: str) -> Mapping[str, Any]:
        return dict(json.loads(process.run([self.name, "image", "inspect", "--format={{json .Config}}", reference])))

    def pull(self, reference: str, platform: str | None) -> str | None:
        flags = [f"--platform={platform}"] if platform else []
        done = process.run_unchecked([self.name, "pull", "--quiet", *flags, "--", reference])
        return (done.stderr.strip() or "no reason given") if done.returncode else None

    def digests(self, reference: str) -> list[str]:
        """As REPOSITORY@DIGEST."""
        listed = process.run_unchecked(
            [self.name, "image", "inspect", "--format={{json .RepoDigests}}", "--", reference]
        )
        return list(json.loads(listed.stdout.strip() or "[]") or ())

    def digest(self, reference: str) -> str | None:
        known = (entry.partition("@") for entry in self.digests(reference))
        wanted = re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", repository_of(reference))  # as Docker lists it
        return min((d for name, _, d in known if f"/{name}".endswith(f"/{wanted}")), default=None)

    def load(self, archive: Path, reference: str) -> None:
        if archive.suffix == ".sif":
            raise ConfigError(
                "the bundle's bases are SIF files", "Build with --engine apptainer, or fetch with Docker."
            )
        said = process.run([self.name, "load", f"--input={archive}"])
        self.tag(re.findall(r"Loaded image(?: ID|\(s\))?: (\S+)", said)[-1], reference)

    def _push(self, reference: str, *flags: str) -> str:
        done = process.run_unchecked([self.name, "push", *flags, "--", reference])
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or ["no reason given"])[-1]
            hint = f"It is tagged here. Check the registry's name, and `{self.name} login`."
            raise BuildError(f"cannot push {reference}: {cause}", hint)
        return done.stdout

    def save(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        """By its id, since a name without a tag would save every tag."""
        return process.stream([self.name, "save", "--", self.image_id(reference) or reference])

    @contextmanager
    def export(self, reference: str) -> Iterator[IO[bytes]]:
        """The image's files as one tar archive."""
        container = process.run([self.name, "create", "--pull=never", "--network=none", reference, "none"]).strip()
        try:
            with process.stream([self.name, "export", container]) as stream:
                yield stream
        finally:
            process.run_unchecked([self.name, "rm", "--volumes", container])

    def tag(self, image: str, reference: str) -> None:
        process.run([self.name, "tag", image, reference])

    def untag(self, reference: str) -> None:
        """By force, since the container of a check may still be on its way out."""
        process.run_unchecked([self.name, "image", "rm", "--force", "--no-prune", reference])

    def build_by(self, command: Sequence[str], request: BuildRequest, reader: ProgressReader) -> Iterator[Event]:
        with temporary_directory() as directory:
            (directory / "context").mkdir()
            (directory / "Dockerfile").write_text(request.text, encoding="utf-8")
            argv = [*command, f"--file={directory}/Dockerfile", f"--target={request.target}"]
            argv += [f"--platform={request.platform}"]
            argv += [f"--network={request.network}"] if request.network else []
            argv += ["--no-cache"] if request.no_cache else []
            argv += [f"--label={name}={value}" for name, value in request.labels.items()]
            argv += [f"--tag={request.tag}"] if request.tag else []
            argv += [self._output_flag(request.export_to)] if request.export_to else []
            argv += [f"--build-context={stage}={path}" for stage, path in request.contexts.items()]
            argv += [f"--build-arg={proxy}" for proxy in _PROXIES if proxy in os.environ]
            for secret, content in request.secrets.items():
                (directory / secret).write_bytes(content)
                argv.append(f"--secret=id={secret},src={directory / secret}")
            yield from follow([*argv, str(request.context or directory / "context")], reader)

    def _output_flag(self, directory: Path) -> str:
        return f'--output=type=local,"dest={directory}"'

    def run(self, image: str, script: str, *, timeout: float, attach: Sequence[str] = ()) -> CompletedProcess[str]:
        name = f"hpcbuild-{secrets.token_hex(6)}"
        # Their own 64 MB of shared memory is too little for NCCL and UCX.
        flags = ["--rm", "--pull=never", f"--name={name}", "--network=none", "--shm-size=2g", *attach]
        done = None
        try:
            argv = [self.name, "run", *flags, "--entrypoint=/bin/sh", image, "-c", script]
            done = process.run_unchecked(argv, timeout=timeout)
            if done.returncode and _MAY_BE_GONE.search(done.stderr):
                self.require_running()
            return done
        finally:
            if done is None or done.returncode == process.TIMED_OUT:
                process.run_unchecked([self.name, "kill", name])
                process.run_unchecked([self.name, "rm", "--force", name])

    def require_running(self) -> None:
        """After a failure, tells a daemon that has died from a step that has failed."""
        if (done := process.run_unchecked([self.name, "info"], timeout=30)).returncode:
            cause = " ".join(done.stderr.strip().splitlines()[:1])
            raise PrerequisiteError(
                f"{self.name} has stopped answering: {cause}", "Start it, and run this again."
            ) from None

    def shell(self, image: str, script: str, network: str | None) -> int:
        flags = ["--rm", "--pull=never", "--interactive", *(["--tty"] if sys.stdin.isatty() else [])]
        flags += [] if network == "default" else [f"--network={network or 'none'}"]
        return process.run_interactive([self.name, "run", *flags, "--entrypoint=/bin/sh", image, "-c", script])
