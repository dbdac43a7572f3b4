// Runs the kernel on every visible GPU. With --version, only shows that the program loads.
#include <cstring>

#include "probe.h"

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "--version")) {
    printf("probe, built with CUDA %d.%d\n", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    return 0;
  }
  int gpus = count_gpus();
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    verify(filled(gpu + 1), gpu + 1, gpu + 1);
  }
  printf("kernel ok on %d GPU(s)\n", gpus);
}
