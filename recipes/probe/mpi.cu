// Two ranks swap device buffers, with no copy through the host by this program.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "probe.h"

int main(int argc, char **argv) {
  int gpus = count_gpus(), rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != 2) FAIL("world size is %d, not 2", size);
  CUDA(cudaSetDevice(rank % gpus));
  int peer = 1 - rank, *sent = filled(rank + 1), *received = filled(0);
  MPI_Sendrecv(sent, COUNT, MPI_INT, peer, 0, received, COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  verify(received, peer + 1, peer + 1);
  printf("rank %d of 2: device buffer ok\n", rank);
  return MPI_Finalize();
}
