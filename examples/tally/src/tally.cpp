// Each rank creates an Arrow column and sums it, and MPI adds up the sums. With --gpu, cuDF sums the column.
#include <arrow/api.h>
#include <mpi.h>

#include <cudf/column/column_factories.hpp>
#include <cudf/reduction.hpp>
#include <cudf/scalar/scalar.hpp>
#include <iostream>
#include <numeric>

int64_t sum_on_gpu(arrow::Int64Array const &numbers) {
  cudf::data_type type{cudf::type_id::INT64};
  auto column = cudf::make_numeric_column(type, numbers.length());
  auto bytes = numbers.length() * cudf::size_of(type);
  CUDF_CUDA_TRY(cudaMemcpy(column->mutable_view().head(), numbers.raw_values(), bytes, cudaMemcpyDefault));
  auto sum = cudf::reduce(*column, *cudf::make_sum_aggregation<cudf::reduce_aggregation>(), type);
  return static_cast<cudf::numeric_scalar<int64_t> &>(*sum).value();
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  auto column = arrow::MakeArrayFromScalar(arrow::Int64Scalar(rank + 1), 100).ValueOrDie();
  auto const &numbers = static_cast<arrow::Int64Array const &>(*column);
  bool on_gpu = argc > 1 && std::string(argv[1]) == "--gpu";
  int64_t total = on_gpu ? sum_on_gpu(numbers)
                         : std::accumulate(numbers.raw_values(), numbers.raw_values() + numbers.length(), int64_t{0});

  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) std::cout << ranks << " ranks: total " << total << '\n';
  return MPI_Finalize();
}
