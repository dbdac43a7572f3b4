"""A buildx builder other than the daemon's own: a container, a remote one, Kubernetes, or another daemon."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backports import tarfile  # Python has extraction filters only from 3.11.4

from hpcbuild.engines.docker import BUILD_FLAGS, Docker
from hpcbuild.engines.events import BuildEnded, BuildRequest, Event
from hpcbuild.util import process
from hpcbuild.util.errors import PrerequisiteError
from hpcbuild.util.temporary import temporary_directory


@dataclass(frozen=True)
class BuildxBuilder:
    """It builds, and the image comes home to the local daemon, to be audited and checked."""

    name: str
    home: Docker
    store: Path
    daemon: tuple[str, ...]  # the flags that reach it, if it is another daemon's own builder

    @classmethod
    def connect(cls, name: str, home: Docker, store: Path) -> "BuildxBuilder | None":
        """None for the local daemon's own."""
        if name in ("default", home.own_builder):
            return None
        done = process.run_unchecked(["docker", "buildx", "inspect", "--bootstrap", "--", name], timeout=600)
        fault = re.search(r"(?m)^Error: +(.*)", done.stdout)
        if done.returncode or fault:
            cause = fault[1] if fault else (done.stderr.strip().splitlines() or [""])[-1]
            raise PrerequisiteError(f"the builder {name} does not answer: {cause}", "`docker buildx ls` lists them.")
        is_a_daemon = re.search(r"(?m)^Driver: +docker$", done.stdout)
        return cls(name, home, store, (f"--context={name}",) if is_a_daemon else ())

    def build(self, request: BuildRequest) -> Iterator[Event]:
        command = ["docker", *self.daemon, "buildx", "build", f"--builder={self.name}", *BUILD_FLAGS]
        command += [f"--build-context={base}=oci-layout://{self._layout(base)}" for base in request.bases]
        command += [] if self.daemon or request.export_to else ["--load"]
        for event in self.home.run_buildx(command, request):
            if isinstance(event, BuildEnded) and event.ok and self.daemon and request.tag:
                self._bring_home(request.tag)
            yield event

    def _bring_home(self, tag: str) -> None:
        self.store.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_directory(self.store) as directory:
                process.run(["docker", *self.daemon, "save", f"--output={directory}/image.tar", tag])
                self.home.load(Path(directory, "image.tar"), tag)
        finally:
            process.run_unchecked(["docker", *self.daemon, "image", "rm", "--no-prune", tag])

    def _layout(self, base: str) -> str:
        """The local daemon's very base, which no registry need have. The builder takes only what it lacks."""
        directory = self.store / str(self.home.image_id(base)).removeprefix("sha256:")
        if not directory.exists():
            self.store.mkdir(parents=True, exist_ok=True)
            with temporary_directory(self.store) as draft:
                with self.home.save(base) as saved, tarfile.open(fileobj=saved, mode="r|") as archive:
                    archive.extractall(draft, filter="data")
                if not (draft / "index.json").exists():
                    raise PrerequisiteError(
                        f"Docker {self.home.version} cannot hand its bases to a builder", "Take 25."
                    )
                if not directory.exists():
                    draft.rename(directory)
        directory.touch()
        return f"{directory}@{json.loads((directory / 'index.json').read_text())['manifests'][0]['digest']}"
