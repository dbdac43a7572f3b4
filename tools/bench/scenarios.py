"""Each scenario gives rows of hpcbuild's figure beside its peer's. They run in the order of this file."""

import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tools.bench.rig import Rig, Timed

_HOST_ONLY = {"base", "cmake", "hwloc", "ucx", "openmpi"}
_FEATURES = {
    "Open MPI's components": "ompi_info --parsable | grep '^mca:.*:version:.component'",
    "Open MPI's options": "ompi_info --parsable | grep -E '^(bindings|options):'",
    "UCX's settings": "ucx_info -b | grep -v -e CONFIGURE_FLAGS -e UCX_MODULE_DIR",
    "UCX's transports": "ucx_info -d | grep -E 'Transport:|Component:'",
    "UCX's modules": "cd /usr/local/ucx/lib/ucx && ls *.so.0",
}


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    theirs: float
    target: float | None
    unit: str = "s"
    profile: Timed | None = None


def _median(run: Callable[[], Timed]) -> float:
    return statistics.median(run().seconds for _ in range(7))


class Builds:
    """Both stacks, built cold. Every other scenario starts from there."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.ours_cold, self.theirs_cold = rig, rig.ours(), rig.theirs()
        self._require_same_features()

    def _require_same_features(self) -> None:
        for name, script in _FEATURES.items():
            ours, theirs = ({*self.rig.inside(image, script).output.splitlines()} for image in ("ours", "theirs"))
            if ours != theirs or not ours:
                sys.exit("\n".join([f"{name} differ:", *sorted(ours ^ theirs)]))

    def cold(self) -> Iterator[Row]:
        yield Row("Cold", self.ours_cold.seconds, self.theirs_cold.seconds, 0.8, profile=self.ours_cold)

    def ccache(self) -> Iterator[Row]:
        """What it costs to run the preprocessor for every file. The peer is the same build with plain ccache."""
        self.rig.run("hpcbuild", "build", "stack.toml", "--sm=70,80", "--stage=devel", "--tag=devel", "--network=host")
        container = (
            "docker",
            "run",
            "--rm",
            "--network=none",
            f"--volume={self.rig.directory}/stack:/stack:ro",
            "devel",
        )
        for project in ("ucx", "gpu_cache"):
            safe, plain = (
                map(float, self.rig.run(*container, "bash", "/stack/compile-twice.sh", project, mode).output.split())
                for mode in ("safe", "plain")
            )
            for state, ours, theirs in zip(("empty", "full"), safe, plain, strict=True):
                yield Row(f"`make` of {project}, {state} compiler cache, against plain ccache", ours, theirs, None)
        self.rig.run("docker", "image", "rm", "--no-prune", "devel")

    def unchanged(self) -> Iterator[Row]:
        ours, run = _median(self.rig.ours), _median(lambda: self.rig.inside("ours", "true"))
        yield Row("Nothing changed, against one `docker run`", ours, run, None)
        yield Row("Nothing changed", ours, _median(self.rig.theirs), None)

    def size(self) -> Iterator[Row]:
        self.rig.theirs(["--target=devel", "--tag=single"])
        measure = "du -bsx / | cut -f 1"
        ours, theirs, single = (int(self.rig.inside(i, measure).output) / 1e6 for i in ("ours", "theirs", "single"))
        self.rig.run("docker", "image", "rm", "single")
        yield Row("Size, against the runtime stage", ours, theirs, 1.0, "MB")
        yield Row("Size, against a single stage", ours, single, 0.4, "MB")

    def line(self) -> Iterator[Row]:
        pairs = []
        for file in sorted((self.rig.directory / "stack/gpu_cache/src").glob("*.cu")):
            text = file.read_text()
            file.write_text(f"{text}int changed_{file.stem} = 1;\n")
            pairs.append((self.rig.ours(), self.rig.theirs()))
            file.write_text(text)
        ours, theirs = (statistics.mean(run.seconds for run in side) for side in zip(*pairs, strict=True))
        slowest = max((run for run, _ in pairs), key=lambda run: run.seconds)
        yield Row("One line changed, mean of the four files", ours, theirs, 0.35, profile=slowest)

    def sm(self) -> Iterator[Row]:
        ours = self.rig.ours(sm="80,90")
        if ran := _HOST_ONLY & {stage["name"] for stage in ours.image["stages"] if not stage["cached"]}:
            sys.exit(f"a new SM list ran {', '.join(ran)}")
        yield Row("New SM list", ours.seconds, self.rig.theirs(sm="80,90").seconds, 1.0, profile=ours)

    def registry(self) -> Iterator[Row]:
        with self.rig.registry() as host:
            self.rig.ours(f"--cache={host}/cache")
            with self.rig.new_machine("second") as other:
                ours = other.ours(f"--cache={host}/cache")
        yield Row("New machine with the registry cache", ours.seconds, self.theirs_cold.seconds, 0.1, profile=ours)

    def option(self) -> Iterator[Row]:
        ours, theirs = self.rig.ours(threads="false"), self.rig.theirs(threads="false")
        self._require_same_features()
        yield Row("One UCX option changed", ours.seconds, theirs.seconds, 0.5, profile=ours)

    def pruned(self) -> Iterator[Row]:
        """The peer has no cache but its layers, so without them it builds cold."""
        self.rig.ours(sm="80,90")
        built = self.rig.run("docker", "images", "--quiet", "--filter=dangling=true").output.split()
        self.rig.run("docker", "image", "rm", "--force", "ours", "theirs", *built)
        self.rig.run("docker", "buildx", "prune", "--all", "--force", "--filter=type!=exec.cachemount")
        ours = self.rig.ours()
        if kept := [stage["name"] for stage in ours.image["stages"] if stage["cached"]]:
            sys.exit(f"pruning left {', '.join(kept)}")
        yield Row("An earlier SM list, layers pruned", ours.seconds, self.theirs_cold.seconds, 0.35, profile=ours)


def render(rig: Rig) -> Iterator[Row]:
    ours = _median(lambda: rig.run("hpcbuild", "render", "stack.toml", "--sm=70,80"))
    yield Row("`render`, against `hpccm --recipe`", ours, _median(rig.peer_text), 3.0)


def scale(rig: Rig) -> Iterator[Row]:
    """Its peer is itself, at a tenth of the size."""

    def seconds(count: int) -> float:
        table = '[components.part{}]\nsource = {{ path = "gpu_cache" }}\nbuild = "make"\nneeds = ["openmpi"]\n'
        text = 'extends = "./stack.toml"\n' + "".join(map(table.format, range(count - 6)))
        (rig.directory / "stack/wide.toml").write_text(text)
        return _median(lambda: rig.run("hpcbuild", "render", "wide.toml", "--sm=70,80"))

    yield Row("`render` of 200 components, against 20", seconds(200), seconds(20), 10.0)


def source(rig: Rig) -> Iterator[Row]:
    """A path source of 100,000 files in 1,000 folders, in git and with a .dockerignore."""
    top = rig.directory / "stack/large"
    for number in range(100_000):
        if not number % 100:
            (directory := top / f"module{number // 5000}/part{number // 100}").mkdir(parents=True)
        (directory / f"file{number}.c").write_text(f"int variable{number};\n" * 40)
    (top / "Makefile").write_text("all:\ninstall:\n")
    (top / ".dockerignore").write_text("**/*.o\nbuild\n*.log\n!keep.log\n")
    (top.parent / "large.toml").write_text(
        'base = "debian:12"\n[components.app]\nsource.path = "large"\nbuild = "make"'
    )
    rig.run("git", "-C", top, "init")
    rig.run("git", "-C", top, "add", ".")
    with rig.new_machine("source", with_bases=False) as machine:
        build = partial(machine.run, "hpcbuild", "build", "large.toml", "--base=bootstrap", "--network=host")
        build()
        status = _median(lambda: rig.run("git", "-C", top, "status", "--untracked-files=all", "--porcelain"))
        yield Row("Nothing changed in 100,000 files, against `git status`", _median(build), status, None)
    shutil.rmtree(top)
