"""Compares the public interface with interface.txt. Lines can be added to that file, but never changed or removed."""

import inspect

from hpcbuild import api, recipe
from hpcbuild.cuda.sm import SmList
from hpcbuild.model.distros import Distro
from tests.support.interface import assert_matches_interface, key_paths
from tests.support.samples import CUDA_MAKE, custom_component
from tools.docs.reference import commands

# Users receive instances of these classes and never construct them, so their signatures are not public.
NOT_CONSTRUCTED = (api.Image, api.Plan, recipe.Build, recipe.Spec, SmList, Distro)
UNDOCUMENTED = {"self", "pins", "by_commit", "whole", "solved_with"}


def json_keys(project, runs):
    for name, argv in runs.items():
        yield from key_paths(name, project.run(*argv, "--json", code=(0, 1)).json)


def test_commands_and_flags_are_stable():
    def lines():
        for name, command in commands().items():
            yield name
            for option in (param for param in command.params if param.param_type_name == "option"):
                yield from (f"{name} {flag}" for flag in option.opts)
                yield from (f"{name} {option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ()))

    assert_matches_interface("command", lines())


def test_python_names_are_stable():
    def lines(path, member):
        yield path
        fields = getattr(member, "__dataclass_fields__", {})
        if member in NOT_CONSTRUCTED:
            yield from (f"{path}.{name}" for name in filter(is_public, fields))
        elif inspect.isroutine(member) or fields:
            parameters = [param for param in inspect.signature(member).parameters.values() if is_public(param.name)]
            for index, param in enumerate(parameters):
                kinds = {
                    param.KEYWORD_ONLY: "by name",
                    param.VAR_POSITIONAL: "any number",
                    param.VAR_KEYWORD: "any name",
                }
                is_required = param.default is param.empty and param.kind not in (
                    param.VAR_POSITIONAL,
                    param.VAR_KEYWORD,
                )
                yield f"{path}({param.name}) {kinds.get(param.kind, f'at {index}')}" + ", needed" * is_required
        for name in filter(is_public, vars(member).keys() - fields) if fields else ():
            yield from lines(f"{path}.{name}", getattr(member, name))

    def is_public(name):
        return not name.startswith("_") and name not in UNDOCUMENTED

    public = [
        (f"{module.__name__.partition('.')[2]}.{n}", getattr(module, n))
        for module in (api, recipe)
        for n in module.__all__
    ]
    public += [("recipe.Build.sm", SmList), ("recipe.Spec.distro", Distro)]
    assert_matches_interface("python", (line for path, member in public for line in lines(path, member)))


def test_json_keys_of_commands_without_an_engine_are_stable(project):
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
    assert_matches_interface("json", json_keys(project, runs))


def test_json_keys_of_commands_with_an_engine_are_stable(project, docker):
    project.image(
        "sm = [80]\n"
        + custom_component(project, "solver", CUDA_MAKE, device_code="true", checks='[{ run = "solver" }]')
    )
    build = ["build", "app", "--tag", tag := docker.new_tag(), *docker.flags]
    project.run(*build)
    project.write("src/solver/notes.txt", "A changed file for the dry run to list.")
    runs = {
        "dry-run": [*build, "--dry-run"],
        "build": build,
        "test": ["test", tag],
        "audit": ["audit", tag, "--sm=70"],
        "show": ["show", tag],
        "doctor": ["doctor"],
    }
    # The `gpus` lists are empty unless the machine has a GPU.
    assert_matches_interface("engine-json", (key for key in json_keys(project, runs) if ".gpus[]" not in key))
