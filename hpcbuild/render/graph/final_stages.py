"""Creates the final stages: devel has every component, and runtime has only what is needed at run time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import PYTHON_DIR
from hpcbuild.model.manifest import BUILD_PACKAGES, EMBEDDED_LOCK, STUBS_DIR
from hpcbuild.model.sources import Local
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Copy, Env, ImageConfig, Run, Stage, Step, Write
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph import manifest
from hpcbuild.render.graph.environment import BUILD_PATHS, combine, env_from_table
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.metadata import RUN_CHECKS, base_listing_stage, metadata_steps
from hpcbuild.render.graph.packages import LIST_PACKAGES, install, stage_packages, toolchain_packages
from hpcbuild.render.graph.runtime import (
    FILES_STAGE,
    install_cuda_libraries,
    trim_in_one_stage,
    trim_in_separate_stages,
)
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import command

_SETUP_STAGE = "devel.setup"


def final_stages(layout: Layout, final: str) -> list[Stage]:
    """Return the stages up to `final`. To avoid duplicates, only `final` gets the image's files, checks and labels."""
    plan, all_components = layout.plan, list(layout.plan.components.values())
    setup = Stage(
        _SETUP_STAGE,
        "The OS packages and environment of every component.",
        _setup_steps(layout),
        parent=TOOLCHAIN_STAGE,
    )
    devel_steps = [*layout.copies(_stable_first(all_components)), *layout.file_conflict_check()]
    devel = Stage("devel", "Every component, with compilers and headers.", devel_steps, parent=_SETUP_STAGE)
    stubs = _driver_stub_steps(plan, final)
    if final == "devel":
        finished = replace(devel, steps=[*devel.steps, *stubs, *_final_steps(layout, all_components, final)])
        return [base_listing_stage(plan.base.image), setup, finished]
    runtime_components = _stable_first([component for component in layout.built_components if component.runtime])
    if layout.has_layer_cache:
        trim_stages, copies = trim_in_separate_stages(layout, runtime_components, _SETUP_STAGE, stubs)
    else:
        trim_stages, copies = trim_in_one_stage(layout, runtime_components, stubs)
    steps: list[Step] = [
        *install(plan.base.distro, stage_packages(plan, "runtime")),
        *install_cuda_libraries(plan),
        *([Copy(FILES_STAGE, STUBS_DIR, STUBS_DIR)] if stubs else []),
        *([Copy(FILES_STAGE, BUILD_PACKAGES, BUILD_PACKAGES)] if layout.built_components else []),
        *copies,
        _environment(layout, plan.runtime_components, without=BUILD_PATHS),
        *_final_steps(layout, plan.runtime_components, final),
    ]
    runtime = Stage("runtime", "The image to run.", steps, image=plan.base.runtime)
    return [base_listing_stage(plan.base.runtime), setup, devel, *trim_stages, runtime]


def _stable_first(components: Sequence[Component]) -> list[Component]:
    """Put the components that change least often first, because an engine unpacks every layer after a changed one."""
    return sorted(components, key=lambda c: (bool(handler_for(c.source).local_files), c.device_code))


def _setup_steps(layout: Layout) -> list[Step]:
    distro = layout.plan.base.distro
    return [
        *install(distro, {*stage_packages(layout.plan, "devel")} - {*toolchain_packages(distro)}),
        Run([f"mkdir -p {BUILD_PACKAGES}", f"{LIST_PACKAGES} >{BUILD_PACKAGES}/packages"]),
        _environment(layout, list(layout.plan.components.values())),
    ]


def _environment(layout: Layout, components: Sequence[Component], without: Sequence[str] = ()) -> Env:
    return combine([combine(layout.environments(components), without), env_from_table(layout.plan.table.env)])


def _driver_stub_steps(plan: Plan, final: str) -> list[Step]:
    """Copy the driver stubs to a directory that the dynamic loader does not search, if a check requires them."""
    if not any(check.driver_stub for check in manifest.stage_checks(plan, final)):
        return []
    if TOOLKIT_COMPONENT not in plan.components:
        raise ConfigError(
            "a check requires the driver stub, but the image has no CUDA toolkit",
            "Remove `driver-stub` from the check, or add the cuda component.",
        )
    stubs = f"{plan.components[TOOLKIT_COMPONENT].prefix}/lib64/stubs"
    copies = [f"cp {stubs}/{name} {STUBS_DIR}/{name}.1" for name in ("libcuda.so", "libnvidia-ml.so")]
    return [Run([f"mkdir -p {STUBS_DIR}", *copies])]


def _add_site_directories(directories: Sequence[str]) -> Run:
    """Return a step that registers the directories as Python site directories.

    Packages such as setuptools and numba-cuda rely on their .pth files, which Python does not process on PYTHONPATH.
    """
    print_pth_lines = command("printf", r"import site; site.addsitedir('%s')\n", *directories)
    print_site_packages = "python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null"
    return Run(
        [f'if own=$({print_site_packages}); then \\\n mkdir -p "$own" && {print_pth_lines} >"$own/hpcbuild.pth"; fi']
    )


def _final_steps(layout: Layout, components: Sequence[Component], final: str) -> Iterator[Step]:
    """Yield the last steps of the image, which add its files, loader configuration, metadata and labels."""
    plan, table = layout.plan, layout.plan.table
    for number, (target, path) in enumerate(sorted(table.files.items()), 1):
        mount = layout.mount(f"{final}.file.{number}", Local(path, whole=True))
        if path.is_dir():
            directory, source = target, f"{mount.target}/."
        else:
            directory, source = target.rpartition("/")[0] or "/", f"{mount.target}/{path.name}"
        yield Run([command("mkdir", "-p", directory), command("cp", "-R", source, target)], [mount])
    # MPI ranks that are started through ssh or sudo lose LD_LIBRARY_PATH, so add the directories to ld.so.conf too.
    paths = combine(layout.environments(components)).paths
    if directories := paths.get("LD_LIBRARY_PATH"):
        yield Write("/etc/ld.so.conf.d/00-hpcbuild.conf", "\n".join(directories))
        yield Run(["ldconfig"])
    if directories := [directory for directory in paths.get("PYTHONPATH", ()) if directory.endswith(PYTHON_DIR)]:
        yield _add_site_directories(directories)
    yield from metadata_steps(manifest.manifest(plan, final, layout.with_shared_prefix))
    if layout.resolved:
        yield Write(EMBEDDED_LOCK, layout.resolved.text())
    settings = (table.user, table.workdir, table.entrypoint, table.cmd)
    yield ImageConfig(manifest.labels(plan, final), *settings, test=RUN_CHECKS, help=manifest.help_text(plan))
