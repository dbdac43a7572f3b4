// An NCCL allreduce with one rank for each visible GPU.
#include <nccl.h>

#include "probe.h"

#define NCCL(call) \
  if (ncclResult_t status = (call)) FAIL("%s: %s", #call, ncclGetErrorString(status))

int main() {
  int gpus = count_gpus();
  std::vector<ncclComm_t> ranks(gpus);
  std::vector<int *> sent(gpus), sums(gpus);
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    sent[gpu] = filled(gpu + 1);
    sums[gpu] = filled(0);
  }
  NCCL(ncclCommInitAll(ranks.data(), gpus, nullptr));
  NCCL(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++)
    NCCL(ncclAllReduce(sent[gpu], sums[gpu], COUNT, ncclInt, ncclSum, ranks[gpu], nullptr));
  NCCL(ncclGroupEnd());
  for (int gpu = 0; gpu < gpus; gpu++) {
    CUDA(cudaSetDevice(gpu));
    CUDA(cudaDeviceSynchronize());
    verify(sums[gpu], 1, gpus);
  }
  for (ncclComm_t rank : ranks) NCCL(ncclCommDestroy(rank));
  printf("allreduce ok over %d rank(s)\n", gpus);
}
