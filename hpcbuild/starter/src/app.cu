#include <cstdio>
#include <cstdlib>

__global__ void twice(int *value) { *value *= 2; }

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  exit(1);
}

int main(int argc, char **) {
  if (argc > 1) return puts("app 1") < 0;
  int *value;
  check(cudaMallocManaged(&value, sizeof *value));
  *value = 21;
  twice<<<1, 1>>>(value);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  printf("21 doubled is %d\n", *value);
}
