/* Sums over all ranks. Each adds a bit of its own, so ranks that share a number cannot pass. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, size, bit, sum;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int expected = argc > 1 ? atoi(argv[1]) : 2;
  if (size != expected || size > 30) {
    fprintf(stderr, "error: world size is %d, not %d. Does the launcher speak this MPI's PMI?\n", size, expected);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  bit = 1 << rank;
  MPI_Allreduce(&bit, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (sum != (1 << size) - 1) {
    fprintf(stderr, "error: rank %d got the sum %d\n", rank, sum);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  printf("rank %d of %d: allreduce ok\n", rank, size);
  return MPI_Finalize();
}
