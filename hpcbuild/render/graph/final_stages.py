"""The stages that gather the components: devel has all, and runtime only what running needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.model.build import PYTHON_DIR
from hpcbuild.model.manifest import BUILD_PACKAGES, EMBEDDED_LOCK, STUBS
from hpcbuild.model.sources import Local
from hpcbuild.model.stages import TOOLCHAIN, Copy, Env, ImageConfig, Run, Stage, Step, Write
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph import manifest
from hpcbuild.render.graph.environment import BUILD_PATHS, combine, from_table
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.metadata import RUN_CHECKS, base_listing_stage, metadata_steps
from hpcbuild.render.graph.packages import LIST_PACKAGES, install, packages_of, toolchain
from hpcbuild.render.graph.runtime import FILES, cut_apart, cut_together, supply_libraries
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import command

_SETUP = "devel.setup"


def final_stages(layout: Layout, final: str) -> list[Stage]:
    """Only the last one gets the image's files, checks and labels, so that nothing is said twice."""
    plan, everything = layout.plan, list(layout.plan.components.values())
    setup = Stage(_SETUP, "The OS packages and environment of every component.", _setup(layout), parent=TOOLCHAIN)
    collect = [*layout.copies(_stable_first(everything)), *layout.refusing_clashes()]
    devel = Stage("devel", "Every component, with compilers and headers.", collect, parent=_SETUP)
    stubs = _keep_stubs(plan, final)
    if final == "devel":
        finished = replace(devel, steps=[*devel.steps, *stubs, *_finish(layout, everything, final)])
        return [base_listing_stage(plan.base.image), setup, finished]
    kept = _stable_first([component for component in layout.built if component.runtime])
    cutting, copies = cut_apart(layout, kept, _SETUP, stubs) if layout.has_cache else cut_together(layout, kept, stubs)
    steps: list[Step] = [
        *install(plan.base.distro, packages_of(plan, "runtime")),
        *supply_libraries(plan),
        *([Copy(FILES, STUBS, STUBS)] if stubs else []),
        *([Copy(FILES, BUILD_PACKAGES, BUILD_PACKAGES)] if layout.built else []),
        *copies,
        _environment(layout, plan.runtime_components, without=BUILD_PATHS),
        *_finish(layout, plan.runtime_components, final),
    ]
    runtime = Stage("runtime", "The image to run.", steps, image=plan.base.runtime)
    return [base_listing_stage(plan.base.runtime), setup, devel, *cutting, runtime]


def _stable_first(components: Sequence[Component]) -> list[Component]:
    """An engine unpacks every layer after one that has changed."""
    return sorted(components, key=lambda c: (bool(handler_for(c.source).local_files), c.device_code))


def _setup(layout: Layout) -> list[Step]:
    distro = layout.plan.base.distro
    return [
        *install(distro, {*packages_of(layout.plan, "devel")} - {*toolchain(distro)}),
        Run([f"mkdir -p {BUILD_PACKAGES}", f"{LIST_PACKAGES} >{BUILD_PACKAGES}/packages"]),
        _environment(layout, list(layout.plan.components.values())),
    ]


def _environment(layout: Layout, components: Sequence[Component], without: Sequence[str] = ()) -> Env:
    return combine([combine(layout.environments(components), without), from_table(layout.plan.table.env)])


def _keep_stubs(plan: Plan, final: str) -> list[Step]:
    """The driver's stubs, off the loader's path, for the checks that ask for them."""
    if not any(check.driver_stub for check in manifest.checks_of(plan, final)):
        return []
    if TOOLKIT not in plan.components:
        raise ConfigError("a check asks for the driver's stub, and the image has no CUDA", "Remove driver-stub.")
    stubs = f"{plan.components[TOOLKIT].prefix}/lib64/stubs"
    copies = [f"cp {stubs}/{name} {STUBS}/{name}.1" for name in ("libcuda.so", "libnvidia-ml.so")]
    return [Run([f"mkdir -p {STUBS}", *copies])]


def _as_site_directories(directories: Sequence[str]) -> Run:
    """Packages such as setuptools and numba-cuda rely on their .pth files, which PYTHONPATH alone does not run."""
    lines = command("printf", r"import site; site.addsitedir('%s')\n", *directories)
    where = "python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null"
    return Run([f'if own=$({where}); then \\\n mkdir -p "$own" && {lines} >"$own/hpcbuild.pth"; fi'])


def _finish(layout: Layout, components: Sequence[Component], final: str) -> Iterator[Step]:
    plan, table = layout.plan, layout.plan.table
    for number, (target, path) in enumerate(sorted(table.files.items()), 1):
        mount = layout.mount(f"{final}.file.{number}", Local(path, whole=True))
        if path.is_dir():
            directory, source = target, f"{mount.target}/."
        else:
            directory, source = target.rpartition("/")[0] or "/", f"{mount.target}/{path.name}"
        yield Run([command("mkdir", "-p", directory), command("cp", "-R", source, target)], [mount])
    # Ranks that ssh or sudo starts lose LD_LIBRARY_PATH, so the loader is told as well.
    paths = combine(layout.environments(components)).paths
    if directories := paths.get("LD_LIBRARY_PATH"):
        yield Write("/etc/ld.so.conf.d/00-hpcbuild.conf", "\n".join(directories))
        yield Run(["ldconfig"])
    if directories := [directory for directory in paths.get("PYTHONPATH", ()) if directory.endswith(PYTHON_DIR)]:
        yield _as_site_directories(directories)
    yield from metadata_steps(manifest.manifest(plan, final, layout.sharing))
    if layout.resolved:
        yield Write(EMBEDDED_LOCK, layout.resolved.text())
    settings = (table.user, table.workdir, table.entrypoint, table.cmd)
    yield ImageConfig(manifest.labels(plan, final), *settings, test=RUN_CHECKS, help=manifest.help_text(plan))
