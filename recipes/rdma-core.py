from hpcbuild.recipe import Check, Packages, Recipe

recipe = Recipe(
    summary="The distribution's verbs library and network adapter drivers, which NCCL loads at run time",
    license="GPL-2.0-only OR Linux-OpenIB",
    version="",
    sources={},
    packages=lambda c: c.distro.pick(
        apt=Packages(build=["libibverbs-dev", "librdmacm-dev"], run=["ibverbs-providers", "libibverbs1", "librdmacm1"]),
        dnf=Packages(build=["rdma-core-devel"], run=["libibverbs", "librdmacm"]),
    ),
    build=lambda b: [],
    paths={},
    fabrics=["infiniband"],
    checks=[Check.loads("libibverbs.so.1"), Check.loads("libmlx5.so.1")],
)
