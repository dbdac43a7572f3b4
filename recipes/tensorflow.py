from hpcbuild.recipe import PYTHON_DIR, BadInput, Build, Check, Choice, Packages, Recipe, Source, Wheels, quote

# It opens these by name, and sees no GPU at all if one is missing.
OPENED = ("cublas", "cublasLt", "cudart", "cufft", "cusolver", "cusparse")
PRODUCT = "import tensorflow as tf; print(tf.__version__, tf.function(tf.matmul, jit_compile=True)([[6.]], [[7.]]))"
ON_GPU = "import tensorflow as tf; product = tf.matmul([[6.]], [[7.]]); print(product.device, product)"


def wheels(c: Choice) -> dict[str, Source]:
    return {"wheels": Wheels((f"tensorflow=={c.version}",))}


def needs(c: Choice) -> dict[str, str]:
    pythons = ["3.9", "3.10", "3.11", *(["3.12"] if c.matches(">=2.16") else [])]
    if c.matches("<2.20") and c.distro.python not in pythons:
        raise BadInput(
            f"TensorFlow {c.series} takes Python {pythons[0]} to {pythons[-1]}, "
            f"and {c.distro.name} has {c.distro.python}",
            "Use Debian 12, Ubuntu 22.04 or Rocky 9.",
        )
    if c.machine != "x86_64":
        raise BadInput("TensorFlow's wheels for arm64 have no GPU support", "Build for linux/amd64.")
    return {"cuda": ">=12.2,<13", "cuda-libs": "", "cudnn": "==8.9.*" if c.matches("<2.18") else ">=9.3,<10"}


def build(b: Build) -> list[object]:
    libdevice = f"{b.prefix_of('cuda')}/nvvm/libdevice"
    return [
        b.pip(f"tensorflow=={b.version}"),
        b.shell(f"mkdir -p {b.prefix}/xla/nvvm", f"cp -RL {libdevice} {b.prefix}/xla/nvvm/"),
    ]


recipe = Recipe(
    summary="TensorFlow, from its wheel, on the image's own CUDA libraries",
    license="Apache-2.0",
    version="2.15.1",
    versions=">=2.15",
    sources={},
    extra_sources=wheels,
    needs=needs,
    packages=lambda c: Packages.python(c.distro),
    build=build,
    paths={"PATH": ["bin"], "PYTHONPATH": [PYTHON_DIR]},
    # XLA compiles kernels as it runs. The runtime stage has no toolkit, so the driver does ptxas's part.
    env={"XLA_FLAGS": "--xla_gpu_cuda_data_dir={prefix}/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"},
    loads=[f"lib{name}.so.*" for name in OPENED],
    checks=lambda c: [
        Check("computes", f"cd / && CUDA_VISIBLE_DEVICES= python3 -c {quote(PRODUCT)}", expect=[c.version, "[[42.]]"]),
        Check("computes on the GPU", f"python3 -c {quote(ON_GPU)}", expect=["GPU:0", "[[42.]]"], gpu=True),
    ],
    devel_only=[f"{PYTHON_DIR}/{part}" for part in ("tensorflow/include", "tensorflow/xla_aot_runtime_src", "clang")],
)
