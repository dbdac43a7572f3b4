from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    packages=["fused_ops"],
    ext_modules=[CUDAExtension("fused_ops._kernels", ["operators.cpp", "bias_relu.cu"], extra_link_args=["-s"])],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
