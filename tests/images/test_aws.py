"""mpi-cuda for SageMaker's EFA machines. libfabric is real, and the NCCL plug-in is a stand-in."""

import pytest

from tests.support import rehearsal

pytestmark = pytest.mark.full("aws")
BROKEN = "RUN rm /usr/local/aws-ofi-nccl/lib/libnccl-net.so /usr/local/libfabric/bin/fi_info /usr/lib/*/libmlx5.so.1"


def test_it_builds_passes_and_spans_two_hosts(project, docker, monkeypatch, tmp_path):
    rehearsal.rehearse(monkeypatch, tmp_path, {"aws-ofi-nccl.source": rehearsal.stand_in("aws-ofi-nccl")})
    project.image('extends = "mpi-cuda"\ncomponents = { sagemaker = {}, libfabric = { source = "debian" } }')
    tag = project.build("--on", "ml.p3dn.24xlarge,ml.p4d.24xlarge").tag
    project.run("fit", tag, "--on", "2xml.p4d.24xlarge,2xdgx2")

    def named(status, *argv, code):
        return {
            c["name"] for c in project.run("test", *argv, "--json", code=code).json["checks"] if c["status"] == status
        }

    assert "sagemaker: MPI spans two hosts" in named("passed", tag, "--sagemaker", code=0)
    assert named("failed", docker.derive(tag, BROKEN, project.root), code=1) >= {
        "aws-ofi-nccl: NCCL finds it",
        "libfabric: EFA provider",
        "libfabric: version",
        "rdma-core: libmlx5.so.1 loads",
    }
