"""Builds on stand-ins for NVIDIA's devel and runtime base images."""

import pytest

from tests.support.samples import CUDA_CMAKE, custom_component


@pytest.mark.parametrize("stage", ["runtime", "devel"])
@pytest.mark.full
def test_image_on_an_nvidia_base_passes_its_audit_and_checks(project, docker, nvidia_base, stage):
    checks = '[{ run = "solver", expect = "solver 1", reject = "WARNING" }]'
    project.image(
        f"""sm = [70, 80]
components.nccl.source = "base"
components.probe = {{ mpi = false, nccl = false }}
{custom_component(project, "solver", CUDA_CMAKE, "cmake", device_code="true", checks=checks)}"""
    )
    tag = project.build(*nvidia_base.flags(), "--stage", stage).tag
    assert project.run("audit", tag, "--strict", "--json").json["findings"] == []
    assert "passed  nccl: libnccl.so.2 loads" in project.run("test", tag).out
    assert docker("run", "--rm", "--network=none", tag, "solver").startswith("== CUDA ==")
    assert docker.sh(tag, "find /usr -type f -name 'libcudart.so*' -o -type f -name 'libnccl*.so*' | wc -l") == "2\n"
    assert docker.sh(tag, "apt-mark showhold") == "libcudnn8\nlibnccl2\n"
