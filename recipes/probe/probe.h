// What the probe programs share: a kernel with a known result, and clear failures.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int COUNT = 1 << 20;

#define FAIL(...) (fprintf(stderr, "error: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define CUDA(call) \
  if (cudaError_t status = (call)) FAIL("%s: %s", #call, cudaGetErrorString(status))

__host__ __device__ inline int pattern(int index, int seed) { return index % 1009 * 7 + seed; }

__global__ void fill(int *values, int seed) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = pattern(index, seed);
}

inline int count_gpus() {
  int driver = 0, count = 0;
  cudaDriverGetVersion(&driver);
  if (!driver) FAIL("no NVIDIA driver here. Start the container with its GPUs attached");
  CUDA(cudaGetDeviceCount(&count));
  return count;
}

// A buffer on the current GPU, filled by the kernel.
inline int *filled(int seed) {
  int *values;
  CUDA(cudaMalloc(&values, COUNT * sizeof(int)));
  fill<<<COUNT / 256, 256>>>(values, seed);
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
  return values;
}

// Every value must be the sum of the patterns for seeds first to last.
inline void verify(const int *values, int first, int last) {
  std::vector<int> copy(COUNT);
  CUDA(cudaMemcpy(copy.data(), values, COUNT * sizeof(int), cudaMemcpyDeviceToHost));
  for (int index = 0; index < COUNT; index++) {
    int expected = 0;
    for (int seed = first; seed <= last; seed++) expected += pattern(index, seed);
    if (copy[index] != expected) FAIL("wrong result at %d: %d, not %d", index, copy[index], expected);
  }
}
