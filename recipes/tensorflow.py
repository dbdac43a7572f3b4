from hpcbuild.recipe import PYTHON_DIR, Build, Check, ConfigError, Packages, Recipe, Source, Spec, Wheels, quote

# TensorFlow opens these libraries by name at run time, and detects no GPU at all if one is missing.
RUNTIME_LIBRARIES = ("cublas", "cublasLt", "cudart", "cufft", "cusolver", "cusparse")
XLA_TEST = "import tensorflow as tf; print(tf.__version__, tf.function(tf.matmul, jit_compile=True)([[6.]], [[7.]]))"
GPU_TEST = "import tensorflow as tf; product = tf.matmul([[6.]], [[7.]]); print(product.device, product)"


def wheels(c: Spec) -> dict[str, Source]:
    return {"wheels": Wheels((f"tensorflow=={c.version}",))}


def needs(c: Spec) -> dict[str, str]:
    python_versions = ["3.9", "3.10", "3.11", *(["3.12"] if c.matches(">=2.16") else [])]
    if c.matches("<2.20") and c.distro.python not in python_versions:
        owner = c.distro.name if c.distro.python == c.distro.stock.python else "the image"
        raise ConfigError(
            f"TensorFlow {c.series} requires Python {python_versions[0]} to {python_versions[-1]}, "
            f"but {owner} has Python {c.distro.python}",
            f'Set python = "{python_versions[-1]}" in the image file.',
        )
    if c.machine != "x86_64":
        raise ConfigError("TensorFlow's wheels for arm64 have no GPU support", "Build for linux/amd64.")
    return {"cuda": ">=12.2,<13", "cuda-libs": "", "cudnn": "==8.9.*" if c.matches("<2.18") else ">=9.3,<10"}


def build(b: Build) -> list[object]:
    libdevice = f"{b.prefix_of('cuda')}/nvvm/libdevice"
    return [
        b.pip(f"tensorflow=={b.version}"),
        b.shell(f"mkdir -p {b.prefix}/xla/nvvm", f"cp -RL {libdevice} {b.prefix}/xla/nvvm/"),
    ]


recipe = Recipe(
    summary="TensorFlow, installed from its wheel and using the image's CUDA libraries",
    license="Apache-2.0",
    version="2.15.1",
    versions=">=2.15",
    sources={},
    extra_sources=wheels,
    needs=needs,
    packages=lambda c: Packages.python(c.distro),
    build=build,
    paths={"PATH": ["bin"], "PYTHONPATH": [PYTHON_DIR]},
    # XLA compiles kernels at run time. The runtime stage has no CUDA toolkit, so XLA uses the driver instead of ptxas.
    env={"XLA_FLAGS": "--xla_gpu_cuda_data_dir={prefix}/xla --xla_gpu_unsafe_fallback_to_driver_on_ptxas_not_found"},
    loads=[f"lib{name}.so.*" for name in RUNTIME_LIBRARIES],
    checks=lambda c: [
        Check("computes", f"cd / && CUDA_VISIBLE_DEVICES= python3 -c {quote(XLA_TEST)}", expect=[c.version, "[[42.]]"]),
        Check("computes on the GPU", f"python3 -c {quote(GPU_TEST)}", expect=["GPU:0", "[[42.]]"], gpu=True),
    ],
    devel_only=[f"{PYTHON_DIR}/{part}" for part in ("tensorflow/include", "tensorflow/xla_aot_runtime_src", "clang")],
)
