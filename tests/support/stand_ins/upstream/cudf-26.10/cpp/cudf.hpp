// The minimum that the check program needs to compile. Only size_of works.
#pragma once
#include <cstdint>
#include <vector>
#define CUDF_VERSION_MAJOR 26
#define CUDF_VERSION_MINOR 10
#define CUDF_CUDA_TRY(call)
namespace cudf {
enum class type_id { INT64 };
struct data_type { type_id id; };
int size_of(data_type);
struct column_view {
  int size() { return 0; }
  column_view view() { return {}; }
  column_view column(int) { return {}; }
};
struct table_view { table_view(std::vector<column_view>) {} };
struct groupby_aggregation;
template <class> int make_sum_aggregation() { return 0; }
inline column_view *make_numeric_column(data_type, int) { return nullptr; }
namespace groupby {
struct aggregation_request { column_view values; std::vector<int> aggregations; };
struct result { std::vector<column_view *> results; };
struct groupby {
  explicit groupby(table_view) {}
  std::pair<column_view *, std::vector<result>> aggregate(std::vector<aggregation_request>) { return {}; }
};
}
}
