from hpcbuild.recipe import Build, Check, Recipe, Source, Spec, Url

SHA256 = {
    "2.4.4": "8802f7bc4a589a610118023bdcdd83c10a56dea399acf6eeaac32e8cc10739a8",
    "2.5": "196400877be7e511edcf2a87b21a605cca99522ff217c97429348fd9153b30d7",
}


def sources(c: Spec) -> dict[str, Source]:
    return {"release": Url(f"https://github.com/NVIDIA/gdrcopy/archive/v{c.version}.tar.gz", SHA256.get(c.version))}


def build(b: Build) -> list[object]:
    """Build only the library. The default target would also build the kernel module, which belongs on the host."""
    return [b.make(f"prefix={b.prefix}", f"CUDA={b.prefix_of('cuda')}", target="lib", install="lib_install")]


recipe = Recipe(
    summary="Low-latency copies to and from GPU memory (requires the gdrdrv kernel module on the host)",
    license="MIT",
    version="2.5",
    versions=">=2.2",
    sources=sources,
    needs={"cuda": ""},
    build=build,
    checks=[Check.loads("libgdrapi.so.2")],
)
