"""Compiles small libraries that have enough GPU code to be worth pruning."""

# The table makes each cubin so large that `show` reports the saving, and that a wheel gets a layer of its own.
_COMPILE = r"""
echo '__device__ int table[1 << 20] = {1};
__global__ void add(int *x) { *x += table[*x]; }
extern "C" int answer() { return 42; }' >kernel.cu
flags=$(for sm in 70 80 90; do echo "-gencode=arch=compute_$sm,code=[sm_$sm,compute_$sm]"; done)
nvcc -Xcompiler -fPIC -c -w -Wno-deprecated-gpu-targets --no-compress $flags kernel.cu
for name in "$@"; do
  gcc -shared kernel.o -Wl,-soname,lib$name.so -o lib$name.so -L/usr/local/cuda/lib64 -lcudart_static -lstdc++
done
rm kernel.*
"""


def compile_libraries(site, toolkit, directory, *names):
    """Return the content of libNAME.so by name. Each has cubins and PTX for SM 70, 80 and 90."""
    site.run_and_collect(toolkit, f"set -- {' '.join(names)}{_COMPILE}", directory)
    return {name: (directory / f"lib{name}.so").read_bytes() for name in names}
