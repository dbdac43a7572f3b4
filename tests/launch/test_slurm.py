"""Generated jobs on a real Slurm, with PMIx and Apptainer."""

import pytest

from tests.support.configs import AWKWARD, OLD, OLD_NAME
from tests.support.slurm import sbatch

# UCX, which Open MPI takes by itself only where there is InfiniBand. Large messages go another way than small ones.
OVER_UCX = [f"--env=OMPI_MCA_{each}" for each in ("pml=ucx", "pml_ucx_tls=any", "pml_ucx_devices=any")]
REPORT = """python3 -c 'from mpi4py.MPI import COMM_WORLD as world
world.Bcast(bytearray(8 << 20))
print("rank", world.rank, "of", world.size)' &&
cd /results && grep Cpus_allowed_list /proc/self/status >cores.$SLURM_PROCID &&
printf '%s\\0' "$LR" "$HOROVOD_CYCLE_TIME" "$VALUE" "$@" >said.$SLURM_PROCID"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("mpi-cuda-prebuilt", marks=pytest.mark.full),
        pytest.param("mpi-cuda", marks=pytest.mark.full("mpi-cuda")),
    ],
)
def seat(fleet, request):
    seat = fleet.seat("apptainer")
    docker = fleet.seat("docker")  # whose cache has the stages
    check = '--set=checks=[{ name = "the node is sound", run = "test -z $BROKEN_NODE" }]'
    file = docker.root / "job.sif"
    docker.run(
        "build", request.param, "--sm=70,80", check, "-o", file, "--tag", fleet.site.new_tag(), *fleet.site.flags
    )
    file.rename(seat.root / "job.sif")
    seat.write(OLD_NAME, OLD)
    return seat


def submit(seat, *flags):
    shape = ["--on", OLD_NAME, "--nodes=1", "--ranks=2", "--runtime=apptainer", f"--mount={seat.root}:/results"]
    command = ["sh", "-c", REPORT, "sh", *AWKWARD]
    seat.run("launch", "job.sif", *shape, f"--env=VALUE={''.join(AWKWARD)}", *flags, "-o", "job.sh", "--", *command)
    status = sbatch(seat, "--output=log", "job.sh")
    return status, (seat.root / "log").read_text()


def test_two_ranks_report_world_size_2(seat):
    status, log = submit(seat, "--no-gpu", *OVER_UCX)
    assert status == 0, log
    for rank in (0, 1):
        assert f"rank {rank} of 2\n" in log
        said = (seat.root / f"said.{rank}").read_text().split("\0")[:-1]
        assert said == ["2.5", "0.5", "".join(AWKWARD), *AWKWARD]
    assert len({(seat.root / f"cores.{rank}").read_text() for rank in (0, 1)}) == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--no-gpu", "--env=BROKEN_NODE=1"], "node7: failed  the node is sound"),
        (["--no-gpu", "--mpi=none"], "MPI"),
    ],
    ids=["a bad node", "no PMI"],
)
def test_the_preflight_stops_the_job(seat, flags, complaint):
    for said in seat.root.glob("said.*"):
        said.unlink()
    status, log = submit(seat, *flags)
    assert (bool(status), complaint in log, [*seat.root.glob("said.*")]) == (True, True, []), log
