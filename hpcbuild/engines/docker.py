"""Docker, through its own client, which knows the user's contexts and credentials."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from hpcbuild.engines.buildkit import BuildKitReader
from hpcbuild.engines.events import BuildEnded, BuildRequest, CacheExportFailed, Event
from hpcbuild.engines.oci import OciEngine, require_platform
from hpcbuild.engines.protocol import RemoteBuilder
from hpcbuild.engines.registry import Registry
from hpcbuild.model.references import repository_of
from hpcbuild.util import process
from hpcbuild.util.errors import HpcbuildError, PrerequisiteError

_INSTALL = "Install Docker 23 or later with its buildx plug-in (on Debian 13: docker.io and docker-buildx)."
# With provenance, even one platform is wrapped in an index.
BUILD_FLAGS = ("--progress=rawjson", "--provenance=false")
# As an image's manifest, since ECR takes no other kind. A good image is not lost for the sake of its cache.
_CACHE_OPTIONS = "mode=max,image-manifest=true,oci-mediatypes=true,ignore-error=true"
_ALL_GPUS = ("--env=NVIDIA_VISIBLE_DEVICES=all", "--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility")


class Docker(OciEngine):
    name = "docker"

    @classmethod
    def connect(cls, cache: Path | None = None) -> Self:
        if not shutil.which("docker"):
            raise PrerequisiteError("there is no docker on PATH", _INSTALL)
        done = process.run_unchecked(["docker", "info", "--format={{json .}}"], timeout=30)
        info = json.loads(done.stdout) if done.stdout.startswith("{") else {}
        if not info.get("ServerVersion"):
            cause = " ".join(info.get("ServerErrors") or done.stderr.strip().splitlines()[-1:])
            denied = "permission denied" in cause
            hint = "Join the docker group, then log in again." if denied else "Start it, or set DOCKER_HOST."
            raise PrerequisiteError(f"the Docker daemon does not answer: {cause}", hint)
        return cls(info)

    @property
    def version(self) -> str:
        return str(self.info["ServerVersion"])

    @property
    def identity(self) -> str:
        return str(self.info.get("ID"))

    @property
    def cores(self) -> int:
        return int(self.info["NCPU"])

    @property
    def has_bridge(self) -> bool:
        return process.run_unchecked(["docker", "network", "inspect", "bridge"]).returncode == 0

    def limitations(self) -> Iterator[tuple[str, str, str]]:
        if not self.has_bridge:
            remedy = 'Build with --network host, or set network = "host" in hpcbuild.toml.'
            yield "network", "Docker has no bridge network", remedy

    def require_registry_cache(self) -> None:
        if not self.has_containerd_store:
            raise PrerequisiteError(
                "--cache needs Docker's containerd image store, or another builder",
                "Run `docker buildx create --name mine`, and pass --builder mine.",
            )

    def remote_builder(self, name: str, store: Path) -> RemoteBuilder | None:
        from hpcbuild.engines.buildx import BuildxBuilder  # it imports this module

        return BuildxBuilder.connect(name, self, store)

    def require_builder(self, platform: str | None = None) -> None:
        if int(re.sub(r"\D.*", "", self.version) or 99) < 23:
            raise PrerequisiteError(f"Docker {self.version} is too old for named contexts and checksums", _INSTALL)
        if not self._has_buildx:
            raise PrerequisiteError("docker has no buildx plug-in, or one older than 0.13", _INSTALL)
        inspect = ["docker", "buildx", "inspect", self.own_builder]
        require_platform(
            platform, self.info["Architecture"], lambda other: other in process.run_unchecked(inspect).stdout
        )

    def require_access(self, cache: Path) -> None:
        """Docker's snap has a /tmp of its own, and cannot read hidden folders in the home directory."""
        if not self.info.get("DockerRootDir", "").startswith("/var/snap/"):
            return
        cache.mkdir(parents=True, exist_ok=True)
        if hidden := [
            str(directory) for directory in (Path(tempfile.gettempdir()), cache) if not _client_can_read(directory)
        ]:
            raise PrerequisiteError(
                f"Docker is installed as a snap, which cannot read {' or '.join(hidden)}",
                "Use visible folders in your home directory: "
                "mkdir -p ~/hpc-data/tmp && export TMPDIR=~/hpc-data/tmp HPCBUILD_CACHE=~/hpc-data/cache",
            )

    @cached_property
    def _has_buildx(self) -> bool:
        """Some builds of it report version 0.0.0, so it is asked what it can do."""
        return "rawjson" in process.run_unchecked(["docker", "buildx", "build", "--help"]).stdout

    @property
    def own_builder(self) -> str:
        """The daemon's own builder, whichever is selected: only it sees the daemon's images."""
        return str(self.info.get("ClientInfo", {}).get("Context") or "default")

    @property
    def has_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def is_local_only(self, reference: str) -> bool:
        """The containerd image store gives every image a digest. Recent daemons also record its origin."""
        found = process.run_unchecked(["docker", "image", "inspect", "--format={{json .}}", "--", reference]).stdout
        origin = json.loads(found.strip() or "{}").get("Identity") or {}
        return bool(origin.get("Build") and not origin.get("Pull")) or super().is_local_only(reference)

    def tag_times(self, patterns: Sequence[str]) -> dict[str, datetime]:
        """When each image with a matching name was last given any tag."""
        filters = [f"--filter=reference={pattern}" for pattern in patterns]
        names = process.run_unchecked(
            ["docker", "images", "--format={{.Repository}}:{{.Tag}}", *filters]
        ).stdout.split()
        inspect = ["docker", "image", "inspect", "--format={{json .Metadata.LastTagTime}}"]
        times = {name: process.run_unchecked([*inspect, name]).stdout.strip('"\n') for name in names}
        return {name: datetime.fromisoformat(time) for name, time in times.items() if time[:1] == "2"}

    def push(self, reference: str) -> str:
        return str(re.findall(r"digest: (sha256:\w+)", self._push(reference))[-1])

    def import_rootfs(self, archive: Path, reference: str, platform: str) -> None:
        process.run(["docker", "import", f"--platform={platform}", '--change=CMD ["bash"]', archive, reference])

    def build(self, request: BuildRequest) -> Iterator[Event]:
        command = ["docker", "buildx", "build", f"--builder={self.own_builder}", *BUILD_FLAGS]
        command += ["--output=type=image,oci-mediatypes=false"] if request.tag and self.has_containerd_store else []
        return self.run_buildx(command, request)

    def run_buildx(self, command: Sequence[str], request: BuildRequest) -> Iterator[Event]:
        """Imports every cache, exports to the first, and then gives that manifest the others' tags.

        BuildKit runs several exports at once, and each uploads every blob. A registry that is rewriting a blob's link
        for one export then refuses the manifest of another.
        """
        flags = [f"--cache-from=type=registry,ref={cache}" for cache in request.caches]
        flags += [f"--cache-to=type=registry,ref={cache},{_CACHE_OPTIONS}" for cache in request.caches[:1]]
        refused = False
        for event in self.build_by([*command, *flags], request, BuildKitReader()):
            refused = refused or isinstance(event, CacheExportFailed)
            if isinstance(event, BuildEnded) and event.ok and not refused:
                for other in request.caches[1:]:
                    yield from self._tag_cache(request.caches[0], other)
            yield event

    def _tag_cache(self, exported: str, tag: str) -> Iterator[CacheExportFailed]:
        try:
            registry = Registry.connect(self.name)
            if digest := registry.digest(exported):
                registry.copy(repository_of(exported), digest, tag)
        except HpcbuildError as error:
            yield CacheExportFailed(f"only {exported} has them, since {error.message}")

    def gpu_options(self) -> dict[str, Sequence[str]]:
        ways: dict[str, Sequence[str]] = {"--gpus": ["--gpus=all", *_ALL_GPUS]}
        if self.info.get("CDISpecDirs"):
            ways["CDI"] = ["--device=nvidia.com/gpu=all"]
        if "nvidia" in self.info.get("Runtimes", {}):
            ways["the NVIDIA runtime"] = ["--runtime=nvidia", *_ALL_GPUS]
        return ways


def _client_can_read(directory: Path) -> bool:
    with tempfile.NamedTemporaryFile("w", dir=directory, prefix="hpcbuild-", suffix=".json") as bake_file:
        print(json.dumps({"target": {"default": {}}}), file=bake_file, flush=True)
        return (
            process.run_unchecked(["docker", "buildx", "bake", "--print", f"--file={bake_file.name}"]).returncode == 0
        )
