#include <mpi.h>
#include <nccl.h>

#include <cstdio>

int main() {
  int started;
  puts("USAGE: all_reduce_perf");
  return MPI_Initialized(&started) + ncclGroupStart();
}
