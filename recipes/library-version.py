from hpcbuild.recipe import Build, Inline, Recipe


def build(b: Build) -> list[object]:
    return [b.shell(f"mkdir -p {b.prefix}/bin", f"cc library-version.c -ldl -o {b.prefix}/bin/library-version")]


# It is a component of its own because a component from the base image has no stage in which to compile it.
recipe = Recipe(
    summary="A small program that checks the version of the base image's NCCL or cuDNN",
    version="1",
    versions="==1",
    sources={"own": Inline.from_files(__file__, "library-version/library-version.c")},
    replaceable=True,
    build=build,
    paths={"PATH": ["bin"]},
)
