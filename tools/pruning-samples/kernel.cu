// One compilation unit. Its function NAME runs a kernel, and returns whether the result is right.
#include <vector>

constexpr int COUNT = 1 << 15;
static __device__ int factors[COUNT] = {7};  // makes each cubin large enough to fill several pages

static __global__ void fill(int *values, int seed) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = index % 1009 * factors[seed / COUNT] + seed;
  if (seed < 0) factors[index] = seed;  // keeps the compiler from removing the array
}

extern "C" int NAME(int seed) {
  int *values;
  std::vector<int> copy(COUNT);
  if (cudaMalloc(&values, COUNT * sizeof(int))) return 0;
  fill<<<COUNT / 256, 256>>>(values, seed);
  if (cudaGetLastError() || cudaMemcpy(copy.data(), values, COUNT * sizeof(int), cudaMemcpyDeviceToHost)) return 0;
  for (int index = 0; index < COUNT; index++)
    if (copy[index] != index % 1009 * 7 + seed) return 0;
  return 1;
}
