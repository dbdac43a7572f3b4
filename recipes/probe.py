from hpcbuild.recipe import Build, Check, Choice, Inline, Option, Recipe, Source


def parts(c: Choice) -> list[str]:
    return ["kernel", *(part for part in ("mpi", "nccl") if c.options[part])]


def sources(c: Choice) -> dict[str, Source]:
    files = ["Makefile", "probe.h", *(f"{part}.cu" for part in parts(c))]
    return {"own": Inline.beside(__file__, *(f"probe/{file}" for file in files))}


def build(b: Build) -> list[object]:
    programs = " ".join(f"probe-{part}" for part in parts(b))
    return [b.make(f"PROGRAMS={programs}", f"NVCC_GENCODE={b.sm.gencode}")]


def checks(c: Choice) -> list[Check]:
    ranks = [f"rank {rank} of 2: device buffer ok" for rank in (0, 1)]
    on_gpu = {
        "kernel": Check("kernel on every GPU", "probe-kernel", expect="kernel ok on", gpu=True),
        "mpi": Check("device buffers between two ranks", "mpirun-pair probe-mpi", expect=ranks, gpu=True),
        "nccl": Check("NCCL allreduce", "probe-nccl", expect="allreduce ok over", gpu=True),
    }
    loads = Check("loads", "probe-kernel --version", expect=f"built with CUDA {c.cuda}")
    return [loads, *(on_gpu[part] for part in parts(c))]


recipe = Recipe(
    summary="Small programs that prove the image on a GPU",
    version="1",
    versions="==1",
    options={
        "mpi": Option(True, "Send device buffers between two MPI ranks"),
        "nccl": Option(True, "Run an NCCL allreduce"),
    },
    sources=sources,
    needs=lambda c: {need: "" for need, part in (("openmpi", "mpi"), ("nccl", "nccl")) if c.options[part]},
    device_code=True,
    build=build,
    paths={"PATH": ["bin"]},
    checks=checks,
)
