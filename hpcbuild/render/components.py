"""A component's two stages: NAME.setup has all that it is built with, and NAME builds it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.plan.model import Component, Plan
from hpcbuild.quoting import command, quote
from hpcbuild.render.blocks import lower
from hpcbuild.render.cutting import TOOL
from hpcbuild.render.environment import combine, from_table
from hpcbuild.render.fetching import TOOLCHAIN, unpack
from hpcbuild.render.layout import Layout
from hpcbuild.render.packages import install, toolchain
from hpcbuild.render.steps import Env, Mount, Run, Stage, Step, Workdir, script
from hpcbuild.spec.build import WORK
from hpcbuild.spec.recipe import Recipe
from hpcbuild.spec.sources import Conda, Local


def setup_stage(component: str) -> str:
    return f"{component}.setup"


def toolchain_stage(plan: Plan) -> Stage:
    base = plan.base
    steps: list[Step] = [
        *install(base.distro, toolchain(base.distro)),
        *map(script, ("step.sh", "launch.pl", "compiler-cache.pl", "unpack.sh")),
        replace(script("runtime.sh"), path=TOOL),
    ]
    if base.cuda:
        # The SM list was checked against this version, so it had better be the true one.
        version = f'"$({plan.components[TOOLKIT].prefix}/bin/nvcc --version)"'
        has_it = f"case {version} in *'release {base.cuda},'*) true ;; *) false ;; esac"
        steps.append(_insist(has_it, f"the base has no nvcc {base.cuda}. Correct base.cuda"))
    return Stage(TOOLCHAIN, "Compilers, which every component starts from.", steps, image=base.image)


def add_component(layout: Layout, component: Component) -> None:
    plan, name = layout.plan, component.name
    folder = f"{WORK}/src/{name}"
    extra_folders = {key: f"{folder}.{key}" for key in component.extra_sources}
    lowered = lower(plan, component, extra_folders)
    layout.exported[name] = lowered.exported

    needs = plan.all_needs(component)
    memory = component.recipe.job_memory
    job_size = Env({"HPCBUILD_JOB_MIB": str(memory)} if memory != Recipe.job_memory else {})
    # Docker's default store would keep a copy of each need for each stage, so they are mounted where they can be.
    copies = layout.copies(needs)
    borrows = [Mount(copy.stage, copy.source, copy.target) for copy in copies if not copy.merge]
    setup: list[Step] = [
        *layout.install([*needs, component]),
        *(copy for copy in copies if copy.merge),
        combine([*layout.environments(needs), from_table(component.env), job_size]),
    ]
    steps: list[Step] = [
        replace(step, commands=[f". {WORK}/step.sh", *step.commands], secrets=["jobs"], shares=True)
        if isinstance(step, Run)
        else step
        for step in lowered.steps
    ]
    if name in layout.sharing:
        setup += [script("share.sh"), Run([f"sh {WORK}/share.sh before {component.prefix}"])]
        steps.append(Run([f"sh {WORK}/share.sh collect {component.prefix} {name}"]))
    setup += _unpacked_sources(layout, component, folder, extra_folders)

    for_sm = f", for SM {plan.sm}" if component.device_code else ""
    layout.stages += [
        Stage(setup_stage(name), f"What {name} is built with.", setup, parent=TOOLCHAIN),
        Stage(name, f"{component}{for_sm}: {component.recipe.summary}", steps, setup_stage(name), borrows=borrows),
    ]


def _unpacked_sources(
    layout: Layout, component: Component, folder: str, extra_folders: Mapping[str, str]
) -> Iterator[Step]:
    name = component.name
    if component.has_local_folder:
        yield from map(script, ("local-source.sh", "make.pl"))
    if isinstance(source := component.source, Conda) and source.group:
        mount = layout.mount(f"{name}.source", source, component.prefix)
        isolate = f"sh {WORK}/isolate.sh {folder} {component.prefix} {source.private_folder}"
        yield script("isolate.sh")
        yield Run([*unpack(source, mount.target, folder), isolate], [mount])
    elif component.source:
        target = component.prefix if isinstance(component.source, Conda) else folder
        mount = layout.mount(f"{name}.source", component.source, target)
        commands = [f"mkdir -p {component.prefix}", *unpack(component.source, mount.target, target)]
        yield Run([*dict.fromkeys(commands)], [mount])
    else:
        yield Run([f"mkdir -p {component.prefix}"])
    for key, source in component.extra_sources.items():
        mount = layout.mount(f"{name}.source.{key}", source, extra_folders[key])
        yield Run(unpack(source, mount.target, extra_folders[key]), [mount])
    for number, patch in enumerate(component.patches, 1):
        mount = layout.mount(f"{name}.patch.{number}", Local(patch))
        flags = ("-p1", "--batch", "--forward", f"--directory={folder}", f"--input={mount.target}/{patch.name}")
        yield Run([command("patch", *flags)], [mount])
    if component.subdir:
        folder = f"{folder}/{component.subdir}"
        yield _insist(f"test -d {quote(folder)}", f"the source has no folder {component.subdir}. Correct subdir")
    yield Workdir(folder)


def _insist(test: str, complaint: str) -> Run:
    return Run([f"{test} || {{ echo {quote(f'hpcbuild: error: {complaint}')}; false; }}"])
