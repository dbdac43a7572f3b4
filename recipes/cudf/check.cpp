// Calls into libcudf. With an argument, also runs a group-by on the GPU.
#include <cudf/aggregation.hpp>
#include <cudf/column/column_factories.hpp>
#include <cudf/groupby.hpp>
#include <cudf/table/table.hpp>
#include <cudf/version_config.hpp>
#include <iostream>

using Numbers = std::vector<int64_t>;
cudf::data_type const INT64{cudf::type_id::INT64};

auto to_gpu(Numbers const &numbers) {
  auto column = cudf::make_numeric_column(INT64, numbers.size());
  CUDF_CUDA_TRY(cudaMemcpy(column->mutable_view().head(), numbers.data(), 8 * numbers.size(), cudaMemcpyDefault));
  return column;
}

Numbers to_host(cudf::column_view column) {
  Numbers numbers(column.size());
  CUDF_CUDA_TRY(cudaDeviceSynchronize());
  CUDF_CUDA_TRY(cudaMemcpy(numbers.data(), column.head(), 8 * numbers.size(), cudaMemcpyDefault));
  return numbers;
}

int main(int argc, char **) try {
  std::cout << "cuDF " << CUDF_VERSION_MAJOR << '.' << CUDF_VERSION_MINOR << ": an INT64 has " << cudf::size_of(INT64)
            << " bytes\n";
  if (argc == 1) return 0;
  auto keys = to_gpu({1, 2, 1, 2}), values = to_gpu({10, 20, 30, 40});
  std::vector<cudf::groupby::aggregation_request> requests(1);
  requests[0].values = values->view();
  requests[0].aggregations.push_back(cudf::make_sum_aggregation<cudf::groupby_aggregation>());
  auto [groups, results] = cudf::groupby::groupby(cudf::table_view({keys->view()})).aggregate(requests);
  Numbers found = to_host(groups->view().column(0)), sums = to_host(results[0].results[0]->view());
  for (size_t row = 0; row < found.size(); row++) std::cout << "group " << found[row] << " sums to " << sums[row] << '\n';
} catch (std::exception const &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
