// Checks a kernel's result on every GPU, or after MPI (-DPROBE_MPI) or NCCL (-DPROBE_NCCL) has transferred it.
#include <cstdio>
#include <cstring>
#include <vector>

constexpr int COUNT = 1 << 20;
#define FAIL(...) (fprintf(stderr, "error: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define CUDA(call) if (cudaError_t status = (call)) FAIL("%s: %s", #call, cudaGetErrorString(status))

__global__ void fill(int *values, int seed) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = index % 1009 * 7 + seed;
}

int *filled(int gpu, int seed) {
  int *values;
  CUDA(cudaSetDevice(gpu));
  CUDA(cudaMalloc(&values, COUNT * sizeof(int)));
  fill<<<COUNT / 256, 256>>>(values, seed);
  CUDA(cudaGetLastError());
  CUDA(cudaDeviceSynchronize());
  return values;
}

// Each value must be the sum of what `fill` writes for the seeds from first to last.
void verify(const int *values, int first, int last) {
  std::vector<int> copy(COUNT);
  CUDA(cudaMemcpy(copy.data(), values, COUNT * sizeof(int), cudaMemcpyDeviceToHost));
  for (int index = 0; index < COUNT; index++) {
    int expected = (index % 1009 * 14 + first + last) * (last - first + 1) / 2;
    if (copy[index] != expected) FAIL("wrong result at %d: %d, not %d", index, copy[index], expected);
  }
}

#if defined(PROBE_MPI)
#include <mpi.h>
void probe(int gpus) {
  int rank, size;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != 2) FAIL("world size is %d, not 2", size);
  int peer = 1 - rank, *sent = filled(rank % gpus, rank + 1), *received = filled(rank % gpus, 0);
  MPI_Sendrecv(sent, COUNT, MPI_INT, peer, 0, received, COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  verify(received, peer + 1, peer + 1);
  printf("rank %d of 2: device buffer ok\n", rank);
  MPI_Finalize();
}
#elif defined(PROBE_NCCL)
#include <nccl.h>
#define NCCL(call) if (ncclResult_t status = (call)) FAIL("%s: %s", #call, ncclGetErrorString(status))
void probe(int gpus) {
  std::vector<ncclComm_t> ranks(gpus);
  std::vector<int *> sent, sums;
  for (int gpu = 0; gpu < gpus; gpu++) sent.push_back(filled(gpu, gpu + 1)), sums.push_back(filled(gpu, 0));
  NCCL(ncclCommInitAll(ranks.data(), gpus, nullptr));
  NCCL(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++) NCCL(ncclAllReduce(sent[gpu], sums[gpu], COUNT, ncclInt, ncclSum, ranks[gpu], 0));
  NCCL(ncclGroupEnd());
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    CUDA(cudaDeviceSynchronize());
    verify(sums[gpu], 1, gpus);
  }
  for (ncclComm_t rank : ranks) NCCL(ncclCommDestroy(rank));
  printf("allreduce ok over %d rank(s)\n", gpus);
}
#else
void probe(int gpus) {
  for (int gpu = 0; gpu < gpus; gpu++) verify(filled(gpu, gpu + 1), gpu + 1, gpu + 1);
  printf("kernel ok on %d GPU(s)\n", gpus);
}
#endif

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "--version"))
    return printf("probe, built with CUDA %d.%d\n", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10) < 0;
  int driver = 0, gpus = 0;
  cudaDriverGetVersion(&driver);
  if (!driver) FAIL("no NVIDIA driver here. Start the container with its GPUs attached");
  CUDA(cudaGetDeviceCount(&gpus));
  probe(gpus);
}
