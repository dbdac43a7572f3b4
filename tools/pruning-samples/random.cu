// Compares cuRAND's kernels with its host generator, which yields the same sequence.
#include <cstdio>
#include <curand.h>
#include <vector>

int main() {
  const size_t count = 1 << 16;
  std::vector<unsigned> expected(count), actual(count);
  curandGenerator_t host, device;
  unsigned *values;
  bool failed = curandCreateGeneratorHost(&host, CURAND_RNG_PSEUDO_XORWOW) ||
                curandGenerate(host, expected.data(), count) || cudaMalloc(&values, count * sizeof(unsigned)) ||
                curandCreateGenerator(&device, CURAND_RNG_PSEUDO_XORWOW) || curandGenerate(device, values, count) ||
                cudaMemcpy(actual.data(), values, count * sizeof(unsigned), cudaMemcpyDeviceToHost) ||
                actual != expected;
  puts(failed ? "cuRAND failed" : "random numbers ok");
  return failed;
}
