# shellcheck shell=sh disable=SC2086,SC2046
# Compiles the samples for the tests of missing kernels and standalone files with real nvcc.
set -eu
cubin() { for sm; do echo "-gencode=arch=compute_$sm,code=sm_$sm"; done; }
library() { # without libc, so that an image needs no other file
  nvcc -w -Wno-deprecated-gpu-targets -Xcompiler -fPIC -c $3 "$2.cu" -o "$1.o" && gcc -shared -nodefaultlibs "$1.o" -o "$1.so"
}

cat >hopper.cu <<'END'
extern "C" __global__ void gemm(int *x) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(PORTABLE)
  *x += 1;
#else
  __trap();
#endif
}
#ifdef LARGE
__device__ int table[1200000] = {1};
#endif
END
cat >guards.cu <<'END'
#include <cassert>
#include <cstdio>
#if __CUDA_ARCH__ / 100 == 8
#define GUARD(otherwise) *x += 1
__global__ void absent(int *x) { *x += 1; }
#else
#define GUARD(otherwise) otherwise
#endif
__global__ void empty(int *x) { GUARD(); }
__global__ void traps(int *x) { GUARD(__trap()); }
__global__ void asserts(int *x) { GUARD(assert(0)); }
__global__ void prints(int *x) { GUARD(if (!threadIdx.x) printf("%d\n", *x)); }
__global__ void cute(int *x) { GUARD(assert(0); printf("no\n"); __brkpt()); }
END
cat >uniform.cu <<'END'
#include <cassert>
#include <cstdio>
struct __align__(32) Wide { double x[4]; };
__device__ __noinline__ void set(int *x) { *x = 1; }
__global__ void warm_up() {}
__global__ void hello(int n) { printf("%d %d\n", threadIdx.x, n); }
__global__ void check(int *x) { assert(*x); }
__global__ void calls(int *x) { set(x); }
__global__ void counts(float *x) { atomicAdd(x, 1); }
__global__ void copies(Wide *to, Wide *from) { *to = *from; }
END
cat >selects.cu <<'END'
__global__ void for_old(int *x) {
#if __CUDA_ARCH__ / 100 == 8
  *x += 1;
#endif
}
__global__ void for_new(int *x) {
#if __CUDA_ARCH__ / 100 == 9
  *x += 1;
#endif
}
END
library trap hopper -arch=sm_90a &
library portable hopper "-arch=sm_90a -DPORTABLE" && wait $!
library large hopper "$(cubin 90a 100) -DLARGE -Xfatbin=-compress-all --compress-mode=size" &
library guards guards "$(cubin 70 80 100) -gencode=arch=compute_90,code=compute_90 -Xfatbin=-compress-all" && wait $!
library selects selects "$(cubin 70 80 90)" &
library uniform uniform "$(cubin 80 100) -gencode=arch=compute_70,code=compute_70" && wait $!
library uniform-debug uniform "-G -arch=sm_80" &
library uniform-rdc uniform "-rdc=true -arch=sm_80" && wait $!

nvcc -DPORTABLE -ptx -arch=sm_80 hopper.cu -o 80.ptx &
nvcc -fatbin -arch=sm_90a hopper.cu -o trap.fatbin && wait $!
for sm in 80 90 90a 100 100a 100f; do
  sed "s/sm_80/sm_$sm/" 80.ptx >ptx && mv ptx $sm.ptx && ptxas -arch=sm_$sm $sm.ptx -o $sm.cubin
done
fatbinary --create=90.fatbin --image3=kind=elf,sm=90,file=90.cubin
nvcc -DPORTABLE -fatbin -rdc=true -gencode=arch=compute_90,code=lto_90 hopper.cu -o lto.fatbin
rm ./*.o ./*.cu
