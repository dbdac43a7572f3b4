"""What programs rely on. interface.txt only grows."""

import inspect

from hpcbuild import api, recipe
from hpcbuild.cuda.sm import SmList
from hpcbuild.model.distros import Distro
from tests.support.promises import keys, require_as_promised
from tests.support.samples import CUDA_MAKE, custom_component
from tools.docs.reference import commands

ONLY_RECEIVED = (api.Image, api.Plan, recipe.Build, recipe.Spec, SmList, Distro)
UNDOCUMENTED = {"self", "pins", "by_commit", "whole", "solved_with"}


def json_keys(project, runs):
    for name, argv in runs.items():
        yield from keys(name, project.run(*argv, "--json", code=(0, 1)).json)


def test_commands_and_flags():
    def lines():
        for name, command in commands().items():
            yield name
            for option in (each for each in command.params if each.param_type_name == "option"):
                yield from (f"{name} {flag}" for flag in option.opts)
                yield from (f"{name} {option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ()))

    require_as_promised("command", lines())


def test_python_names():
    def lines(path, thing):
        yield path
        fields = getattr(thing, "__dataclass_fields__", {})
        if thing in ONLY_RECEIVED:
            yield from (f"{path}.{name}" for name in filter(is_public, fields))
        elif inspect.isroutine(thing) or fields:
            for place, each in enumerate(p for p in inspect.signature(thing).parameters.values() if is_public(p.name)):
                how = {each.KEYWORD_ONLY: "by name", each.VAR_POSITIONAL: "any number"}.get(each.kind, f"at {place}")
                yield f"{path}({each.name}) {how}" + ", needed" * (each.default is each.empty and how != "any number")
        for name in filter(is_public, vars(thing).keys() - fields) if fields else ():
            yield from lines(f"{path}.{name}", getattr(thing, name))

    def is_public(name):
        return not name.startswith("_") and name not in UNDOCUMENTED

    public = [
        (f"{module.__name__.partition('.')[2]}.{n}", getattr(module, n))
        for module in (api, recipe)
        for n in module.__all__
    ]
    public += [("recipe.Build.sm", SmList), ("recipe.Spec.distro", Distro)]
    require_as_promised("python", (line for path, thing in public for line in lines(path, thing)))


def test_json_that_needs_no_engine(project):
    training = ["--format=sagemaker", "--role=arn:aws:iam::123456789012:role/a", "--output-path=s3://a"]
    runs = {
        "list": ["list"],
        "show": ["show", "mpi-cuda"],
        "machines": ["target"],
        "target": ["target", "dgx2"],
        "fit": ["fit", "mpi-cuda", "--on=dgx2"],
        "launch": ["launch", "a:1", "--on=ml.p4d.24xlarge", *training],
        "lock-check": ["lock", "mpi-cuda", "--check"],
        "cache": ["cache"],
    }
    require_as_promised("json", json_keys(project, runs))


def test_json_from_an_engine(project, docker):
    project.image(
        "sm = [80]\n"
        + custom_component(project, "solver", CUDA_MAKE, device_code="true", checks='[{ run = "solver" }]')
    )
    build = ["build", "app", "--tag", tag := docker.new_tag(), *docker.flags]
    project.run(*build)
    project.write("src/solver/notes.txt", "So that the dry run has a changed file to list.")
    runs = {
        "dry-run": [*build, "--dry-run"],
        "build": build,
        "test": ["test", tag],
        "audit": ["audit", tag, "--sm=70"],
        "show": ["show", tag],
        "doctor": ["doctor"],
    }
    # They have keys only on a machine with a GPU.
    require_as_promised("engine-json", (key for key in json_keys(project, runs) if ".gpus[]" not in key))
