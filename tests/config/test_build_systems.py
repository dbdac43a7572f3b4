"""The build systems of custom components."""

import pytest

from hpcbuild.config.build_systems import BUILD_SYSTEMS
from tests.support.samples import MAKE, custom_component


@pytest.mark.parametrize("device_code", [False, True])
@pytest.mark.parametrize("name", BUILD_SYSTEMS)
def test_every_build_system_renders_build_commands(project, name, device_code):
    table = custom_component(
        project, "solver", MAKE, name, args='["EXTRA_ARGUMENT"]', device_code=str(device_code).lower()
    )
    project.image(f"sm = [86]\n{table}")
    stages = project.run("render", "app").out.split("\nFROM ")
    [stage] = [stage for stage in stages if stage.partition("\n")[0].endswith(" AS solver")]
    # Only a build command receives the component's `args`.
    assert "EXTRA_ARGUMENT" in stage
    assert ("compute_86" in stage or "ARCHITECTURES=86" in stage) == device_code


@pytest.mark.parametrize("name", BUILD_SYSTEMS)
def test_build_requires_is_accepted_only_where_the_table_allows_it(project, name):
    project.image(custom_component(project, "solver", MAKE, name, build_requires='["flit-core"]'))
    if BUILD_SYSTEMS[name].accepts_build_requires:
        assert "flit-core" in project.run("render", "app").out
    else:
        assert "build-requires" in project.rejected("render", "app")
