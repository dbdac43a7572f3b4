from hpcbuild.recipe import Build, Check, Recipe, Source, Spec, Url

SHA256 = {
    "0.3": "703149f5b39ead42cc734c03c7c4bd581fcad1c5a3939e7a4b5bc82f54c3c32a",
    "0.8": "cf965c26a5430ba4cc53d61963f288edddcd77443aa4c85ce722aaf1e2f29513",
}


def sources(c: Spec) -> dict[str, Source]:
    url = f"https://github.com/dmlc/dlpack/archive/refs/tags/v{c.version}.tar.gz"
    return {"release": Url(url, SHA256.get(c.version))}


def build(b: Build) -> list[object]:
    return [b.run("cp", "-a", "include", b.prefix)]


recipe = Recipe(
    summary="A header for sharing tensors between libraries",
    license="Apache-2.0",
    version="0.8",
    sources=sources,
    build=build,
    paths={"CPATH": ["include"], "CMAKE_PREFIX_PATH": [""]},
    checks=[Check("header", "echo '#include <dlpack/dlpack.h>' | cc -E -", expect="DLManagedTensor", devel=True)],
    runtime=False,
)
