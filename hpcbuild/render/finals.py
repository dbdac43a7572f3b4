"""The stages that gather the components: devel has all, and runtime only what running needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.errors import BadInput
from hpcbuild.plan.model import Component, Plan
from hpcbuild.quoting import Shell, command
from hpcbuild.render import manifest
from hpcbuild.render.carrying import RUN_CHECKS, carry, listing_stage
from hpcbuild.render.environment import BUILD_PATHS, combine, from_table
from hpcbuild.render.fetching import TOOLCHAIN
from hpcbuild.render.layout import Layout
from hpcbuild.render.packages import LIST_PACKAGES, install, packages_of, toolchain
from hpcbuild.render.steps import Config, Copy, Env, Mount, Run, Stage, Step, Write, script
from hpcbuild.spec.build import PYTHON_DIR, WORK
from hpcbuild.spec.manifest import BUILD_PACKAGES, CARRIED_LOCK, STUBS
from hpcbuild.spec.sources import Local

_FILES = "runtime.files"
_FOLDER = f"{WORK}/runtime"
_TOOL = f"{_FOLDER}/runtime.sh"


def final_stages(layout: Layout, final: str) -> list[Stage]:
    """Only the last one gets the image's files, checks and labels, so that nothing is said twice."""
    everything = list(layout.plan.components.values())
    devel = _devel(layout, everything)
    stubs = _keep_stubs(layout.plan, final)
    if final == "devel":
        finished = replace(devel, steps=[*devel.steps, *stubs, *_finish(layout, everything, final)])
        return [listing_stage(layout.plan.base.image), finished]
    present = layout.plan.at_run_time
    kept = [component for component in layout.built if component.runtime]
    steps: list[Step] = [
        *install(layout.plan.base.distro, packages_of(layout.plan, "runtime")),
        *_supply_libraries(layout.plan),
        *layout.copies(kept, _FILES),
        *([Copy(_FILES, STUBS, STUBS)] if stubs else []),
        *([Copy(_FILES, BUILD_PACKAGES, BUILD_PACKAGES)] if layout.built else []),
        _environment(layout, present, without=BUILD_PATHS),
        *_finish(layout, present, final),
    ]
    return [
        listing_stage(layout.plan.base.runtime),
        devel,
        Stage(_FILES, "The same, less all that only a build needs.", [*_slim(layout, kept), *stubs], parent="devel"),
        Stage("runtime", "The image to run.", steps, image=layout.plan.base.runtime),
    ]


def _devel(layout: Layout, everything: Sequence[Component]) -> Stage:
    distro = layout.plan.base.distro
    steps: list[Step] = [
        *install(distro, {*packages_of(layout.plan, "devel")} - {*toolchain(distro)}),
        Run([f"mkdir -p {BUILD_PACKAGES}", f"{LIST_PACKAGES} >{BUILD_PACKAGES}/packages"]),
        *layout.copies(everything),
    ]
    lists = [f"{c.prefix}/share/hpcbuild/{c.name}.files" for c in layout.built if c.name in layout.sharing]
    if len(lists) > 1:
        steps += [script("share.sh"), Run([command(Shell(f"sh {WORK}/share.sh compare"), *lists)])]
    steps.append(_environment(layout, everything))
    return Stage("devel", "Every component, with compilers and headers.", steps, parent=TOOLCHAIN)


def _environment(layout: Layout, components: Sequence[Component], without: Sequence[str] = ()) -> Env:
    return combine([combine(layout.environments(components), without), from_table(layout.plan.table.env)])


def _slim(layout: Layout, kept: Sequence[Component]) -> Iterator[Step]:
    plan = layout.plan
    yield replace(script("runtime.sh"), path=_TOOL)
    yield from (Copy(c.name, layout.output(c), layout.output(c)) for c in kept if c.name in layout.sharing)
    commands = [command(Shell(f"sh {_TOOL} trim {layout.output(c)}"), *c.devel_only) for c in kept if c.trim]
    commands += [f"sh {_TOOL} strip {layout.output(c)}" for c in kept if c.strip]
    if TOOLKIT in plan.components:
        # The toolkit, and libraries like it, come into the runtime stage only as far as they are used.
        suppliers = [c for c in plan.components.values() if not c.runtime and "LD_LIBRARY_PATH" in c.paths]
        folders = dict.fromkeys(folder for c in suppliers for folder in c.paths["LD_LIBRARY_PATH"])
        loaded = dict.fromkeys(glob for c in plan.components.values() for glob in c.loads)
        globs = dict.fromkeys(str(PurePosixPath(folder, glob)) for glob in loaded for folder in folders)
        gather = Shell(f"sh {_TOOL} gather")
        commands.append(command(gather, " ".join(folders), " ".join(globs), *map(layout.output, kept)))
    if commands:
        yield Run(commands)


def _supply_libraries(plan: Plan) -> Iterator[Step]:
    if TOOLKIT in plan.components:
        yield Run([f"sh {_TOOL} supply {plan.components[TOOLKIT].prefix}/lib64"], [Mount(_FILES, _FOLDER, _FOLDER)])


def _keep_stubs(plan: Plan, final: str) -> list[Step]:
    """The driver's stubs, off the loader's path, for the checks that ask for them."""
    if not any(check.driver_stub for check in manifest.checks_of(plan, final)):
        return []
    if TOOLKIT not in plan.components:
        raise BadInput("a check asks for the driver's stub, and the image has no CUDA", "Remove driver-stub.")
    stubs = f"{plan.components[TOOLKIT].prefix}/lib64/stubs"
    copies = [f"cp {stubs}/{name} {STUBS}/{name}.1" for name in ("libcuda.so", "libnvidia-ml.so")]
    return [Run([f"mkdir -p {STUBS}", *copies])]


def _as_site_folders(folders: Sequence[str]) -> Run:
    """Packages such as setuptools and numba-cuda rely on their .pth files, which PYTHONPATH alone does not run."""
    lines = command("printf", r"import site; site.addsitedir('%s')\n", *folders)
    where = "python3 -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null"
    return Run([f'if own=$({where}); then \\\n mkdir -p "$own" && {lines} >"$own/hpcbuild.pth"; fi'])


def _finish(layout: Layout, components: Sequence[Component], final: str) -> Iterator[Step]:
    plan, table = layout.plan, layout.plan.table
    for number, (target, path) in enumerate(sorted(table.files.items()), 1):
        mount = layout.mount(f"{final}.file.{number}", Local(path, whole=True))
        if path.is_dir():
            folder, source = target, f"{mount.target}/."
        else:
            folder, source = target.rpartition("/")[0] or "/", f"{mount.target}/{path.name}"
        yield Run([command("mkdir", "-p", folder), command("cp", "-R", source, target)], [mount])
    # Ranks that ssh or sudo starts lose LD_LIBRARY_PATH, so the loader is told as well.
    paths = combine(layout.environments(components)).paths
    if folders := paths.get("LD_LIBRARY_PATH"):
        yield Write("/etc/ld.so.conf.d/00-hpcbuild.conf", "\n".join(folders))
        yield Run(["ldconfig"])
    if folders := [folder for folder in paths.get("PYTHONPATH", ()) if folder.endswith(PYTHON_DIR)]:
        yield _as_site_folders(folders)
    yield from carry(manifest.manifest(plan, final, layout.sharing))
    if layout.resolved:
        yield Write(CARRIED_LOCK, layout.resolved.text())
    settings = (table.user, table.workdir, table.entrypoint, table.cmd)
    yield Config(manifest.labels(plan, final), *settings, test=RUN_CHECKS, help=manifest.help_text(plan))
