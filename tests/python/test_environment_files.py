"""conda's environment.yml, as a source and in `requirements`."""

import pytest

from hpcbuild.config.project import Project
from hpcbuild.model.requirements import Requirements
from hpcbuild.model.sources import Conda
from hpcbuild.plan.planner import create_plan
from tests.support.requirements import SAVED_AS, built_with_pip, components_of, error_of, pyproject, read

FILE = """\
name: training
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12  # comment
  - conda-forge::numpy>=2
  - zlib=1.3.1=hb9d3cd8_2
  - pip:
      - -r more.txt
      - -e ./ops[fast]
      - tqdm==4.66.5
variables:
  OMP_NUM_THREADS: 1
  MODE: train
prefix: /home/me/envs/training
"""
SPECS = ["numpy>=2", "pip", "python=3.12", "zlib=1.3.1=hb9d3cd8_2"]
REQUIREMENTS = Requirements(packages=("six", "tqdm==4.66.5"), extras={"pip-ops": ("fast",)})


@pytest.fixture(autouse=True)
def files(project):
    project.write("env/environment.yml", FILE)
    project.write("env/more.txt", "six")
    project.write("env/ops/pyproject.toml", pyproject("ops"))


@pytest.mark.parametrize("name", ["environment.yml", "GPU.YAML"])
def test_a_conda_source_reads_an_environment_file(project, name):
    project.write(f"env/{name}", FILE)
    project.write("env/parent.toml", f'base = "debian:12"\ncomponents.env.source.conda = ["cmake", "{name}"]')
    project.image('extends = "../env/parent.toml"')
    assert project.plan().components["env"].source == Conda(("cmake", *SPECS))


def test_a_missing_environment_file_is_an_error(project):
    project.image('components.env.source = { conda = "../environment.yml" }')
    error = project.run("render", "app", code=(0, 2)).err
    assert "images/app.toml:2: components.env.source: " in error
    assert str(project.root / "environment.yml") in error


@pytest.mark.parametrize("spec", ["environment", "yaml", "ruamel.yaml", "conda-forge::ruamel.yaml"])
def test_any_other_name_stays_a_package(project, spec):
    project.image(f'components.env.source.conda = "{spec}"')
    assert project.plan().components["env"].source == Conda((spec,))


def test_the_pip_section_and_the_variables_of_a_conda_source_are_used(project):
    own = 'components.env = { source.conda = "../env/environment.yml", env.MODE = "test" }'
    image, requirements = read(project, text=own)
    assert requirements == REQUIREMENTS
    assert image.table.components["env"].env == {"OMP_NUM_THREADS": "1", "MODE": "test"}
    assert image.location("components", "pip-ops").startswith("env/environment.yml:11: ")


@pytest.mark.parametrize(
    "save",
    [str.encode, *SAVED_AS.values(), lambda text: text.replace("numpy", "NumPy").replace("depend", "Depend").encode()],
    ids=["plain", *SAVED_AS, "letter case"],
)
def test_an_environment_file_in_requirements_becomes_a_component(project, save):
    project.write("env/Environment.YML", save(FILE))
    image, requirements = read(project, "env/Environment.YML")
    assert (requirements, requirements.warnings) == (REQUIREMENTS, ())
    assert components_of(image) == {
        "conda": {
            "source": {"conda": [str(project.root / "env/Environment.YML")]},
            "env": {"OMP_NUM_THREADS": "1", "MODE": "train"},
        },
        "pip-ops": built_with_pip(path=project.root / "env/ops"),
    }
    assert create_plan(Project.find(project.root), image).components["conda"].source == Conda(tuple(SPECS))
    assert "LD_LIBRARY_PATH=" not in project.run("render", "app").out


def test_the_component_gets_another_name_if_conda_is_taken(project):
    image, _ = read(project, "env/environment.yml", text='components.conda.source.conda = "cmake"')
    assert [components_of(image)[name]["source"]["conda"] for name in ("conda", "conda-2")] == [
        ["cmake"],
        [str(project.root / "env/environment.yml")],
    ]


def test_anacondas_channels_and_unknown_keys_get_a_warning(project):
    project.write("e.yml", "channels: [defaults]\nvariable: {A: b}\ndependencies: [numpy]")
    unknown_key, channel = read(project, "e.yml")[1].warnings
    assert unknown_key == "e.yml:2: `variable` is ignored. Did you mean 'variables'?"
    assert channel.startswith("e.yml:1: conda-forge is used instead of the channel defaults")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dependencies: [a]\nchannels: [pytorch]", "the channel pytorch is not supported"),
        ("dependencies: [a]\nchannels: ['https://example.com/t/hunter2/team']", "the channel team is not supported"),
        ("dependencies:\n- nvidia::cuda", "the channel nvidia is not supported"),
        ("dependencies:\n- a[channel=nvidia]", "only from conda-forge"),
        ("channels: [defaults]\ndependencies: [a=1=h1_0, b=1=h2_0]", "conda env export --from-history"),
        ("dependencies:\n- numpy=>1", "'numpy=>1' is not a conda package spec"),
        ("dependencies:\n- https://example.com/a-1-0.conda", "NAME=VERSION=BUILD"),
        ("dependencies:\n- sel(linux): a", "only `pip:` can have a nested list"),
        ("dependencies:\n- pip: six", "expected a list"),
        ("dependencies:\n- pip: [a=1]", "Use =="),
        ("dependencies:\n\t- a", "invalid YAML"),
        ("dependencies: [a]\ndependencies: [b]", "appears twice"),
        ("dependencies: [a]\nvariables: {a b: c}", "is not a valid variable"),
    ],
)
def test_an_unusable_line_is_reported_with_its_location_and_a_remedy(project, text, expected):
    project.write("e.yml", text)
    error = error_of(project, "e.yml")
    assert error.startswith("e.yml:2: ")
    assert expected in error
    assert "hunter2" not in error


@pytest.mark.parametrize("text", ["", "name: a", "dependencies:"])
def test_a_file_without_dependencies_is_an_error(project, text):
    project.write("e.yml", text)
    assert "e.yml has no dependencies" in error_of(project, "e.yml")
