from hpcbuild.recipe import JOBS, Build, Check, Inline, Option, Recipe, Shell, Spec, command


def parts(c: Spec) -> list[str]:
    return ["kernel", *(part for part in ("mpi", "nccl") if c.options[part])]


def build(b: Build) -> list[object]:
    programs = [f"probe-{part}" for part in parts(b)]
    return [
        b.shell(
            command("make", Shell(f"-j{JOBS}"), *programs, f"NVCC_GENCODE={b.sm.gencode}", *b.args),
            f"install -D -t {b.prefix}/bin probe-*",
        )
    ]


def checks(c: Spec) -> list[Check]:
    ranks = [f"rank {rank} of 2: device buffer ok" for rank in (0, 1)]
    on_gpu = {
        "kernel": Check("kernel on every GPU", "probe-kernel", expect="kernel ok on", gpu=True),
        "mpi": Check("device buffers between two ranks", "mpirun-pair probe-mpi", expect=ranks, gpu=True),
        "nccl": Check("NCCL allreduce", "probe-nccl", expect="allreduce ok over", gpu=True),
    }
    loads = Check("loads", "probe-kernel --version", expect=f"built with CUDA {c.cuda}")
    return [loads, *(on_gpu[part] for part in parts(c))]


recipe = Recipe(
    summary="Small programs that check the image on a GPU",
    version="1",
    versions="==1",
    options={
        "mpi": Option(True, "Send device buffers between two MPI ranks"),
        "nccl": Option(True, "Run an NCCL allreduce"),
    },
    sources={"own": Inline.from_files(__file__, "probe/Makefile", "probe/probe.cu")},
    needs=lambda c: {need: "" for need, part in (("openmpi", "mpi"), ("nccl", "nccl")) if c.options[part]},
    device_code=True,
    build=build,
    paths={"PATH": ["bin"]},
    checks=checks,
)
