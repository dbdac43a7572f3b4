from hpcbuild.recipe import JOBS, PYTHON_DIR, Build, Check, Packages, Pypi, Recipe, Shell, Waiver, Wheels, quote

SHA256 = {"2.1.0": "bd744499effd3bd4e17c95a7bc7eb30cdb89b92eec10313e8f428565a6a02b61"}
TOOLS = ("scikit-build", "setuptools<70", "wheel")
IMPORT = "import sparse_operation_kit as sok; print('SOK', sok.__version__, 'lookup' in str(dir(sok.raw_ops)))"
LOOKUP = (
    "import horovod.tensorflow as hvd, numpy, sparse_operation_kit as sok, tensorflow as tf; "
    "hvd.init(); tf.config.set_visible_devices(tf.config.list_physical_devices('GPU')[0], 'GPU'); sok.init(); "
    "table = sok.Variable(numpy.arange(8).reshape(4, 2), dtype=tf.float32); "
    "keys = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], tf.constant([0, 1, 3], tf.int64), [2, 2]); "
    "print(sok.lookup_sparse([table], [keys], combiners=['sum'])[0].numpy().tolist())"
)


def build(b: Build) -> list[object]:
    env = {
        "SOK_COMPILE_GPU_SM": b.sm.semicolons,
        "NCCL_DIR": b.prefix_of("nccl"),
        "CMAKE_GENERATOR": "Unix Makefiles",
        "CMAKE_BUILD_PARALLEL_LEVEL": JOBS,
        # SOK installs by copying its build tree, whose RPATH would otherwise point to the driver stub.
        "CMAKE_ARGS": "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH=$ORIGIN",
        "PATH": Shell('/hpcbuild/bin:"$PATH"'),
    }
    return [
        # SOK's CMake files overwrite PYTHONPATH, then run `python` to find TensorFlow. This wrapper restores the path.
        b.shell(
            "mkdir /hpcbuild/bin",
            r"""printf '#!/bin/sh\nPYTHONPATH=%s exec python3 "$@"\n' "$PYTHONPATH" >/hpcbuild/bin/python""",
            "chmod +x /hpcbuild/bin/python",
        ),
        b.pip("--no-deps", ".", env=env, tools=TOOLS),
    ]


recipe = Recipe(
    summary="The Sparse Operation Kit for TensorFlow, with HugeCTR 24.06's core and embedding libraries",
    license="Apache-2.0",
    version="2.1.0",
    versions="==2.1.*",
    sources=lambda c: {"pypi": Pypi("merlin-sok", c.version, SHA256.get(c.version))},
    extra_sources={"wheels": Wheels(TOOLS)},
    needs={"cmake": ">=3.20,<4", "cuda": ">=12,<13", "cuda-libs": "", "cudnn": "", "horovod": ">=0.26.1"},
    packages=lambda c: Packages(build=[c.distro.pick(apt="libnuma-dev", dnf="numactl-devel")]),
    device_code=True,
    # SOK's build skips SM 60 and 61 with only a warning, so the image would have no code for them.
    takes_sm=lambda c, sm: sm in ("70", "75", "80", "90"),
    ptx=False,
    job_memory=4096,
    build=build,
    paths={"PYTHONPATH": [PYTHON_DIR]},
    checks=lambda c: [
        Check("imports", f"cd / && python3 -c {quote(IMPORT)}", expect=f"SOK {c.version} True", driver_stub=True),
        Check("embedding lookup", f"python3 -c {quote(LOOKUP)}", expect="[[2.0, 4.0], [6.0, 7.0]]", gpu=True),
    ],
    waivers=[Waiver("python-dependency", f"{PYTHON_DIR}/merlin_sok-*:scikit-build", "only SOK's build uses it")],
)
