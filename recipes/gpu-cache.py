from hpcbuild.recipe import Build, Check, Inline, Pypi, Recipe, Shell

SHA256 = {"2.1.0": "bd744499effd3bd4e17c95a7bc7eb30cdb89b92eec10313e8f428565a6a02b61"}


def build(b: Build) -> list[object]:
    flags = [f"-DCMAKE_CUDA_ARCHITECTURES={b.sm.cmake}", Shell('-DGPU_CACHE_SOURCE="$PWD/gpu_cache"')]
    return [b.cmake(*flags, source=b.directory_of("project"))]


recipe = Recipe(
    summary="HugeCTR 24.06's GPU embedding cache, built from the source archive of merlin-sok",
    license="Apache-2.0",
    version="2.1.0",
    versions="==2.1.*",
    sources=lambda c: {"pypi": Pypi("merlin-sok", c.version, SHA256.get(c.version))},
    extra_sources={"project": Inline.from_files(__file__, "gpu-cache/CMakeLists.txt", "gpu-cache/check.cu")},
    needs={"cmake": ">=3.20", "cuda": ">=11.8"},  # the code includes cuda_fp8.h
    device_code=True,
    takes_sm=lambda c, sm: int(sm.rstrip("af")) >= 70,
    job_memory=2048,
    replaceable=True,
    build=build,
    checks=[
        Check.loads("libgpu_cache.so"),
        Check("keys read back", "gpu-cache-check", expect="1024 keys read back, and 1024 others missed", gpu=True),
    ],
)
