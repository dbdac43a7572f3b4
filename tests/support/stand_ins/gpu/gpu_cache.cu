// A stand-in for HugeCTR's gpu_cache that keeps its keys on the CPU. It is preloaded over the real library, with
// runtime.c. Set $FAULT to "value" or "key" to corrupt a value or lose a key.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <nv_gpu_cache.hpp>
#include <vector>

using Key = long long;
using Cache = gpu_cache::gpu_cache<Key, uint64_t, std::numeric_limits<Key>::max(), SET_ASSOCIATIVITY, SLAB_SIZE>;
static std::map<Key, std::vector<float>> stored;

template <> Cache::gpu_cache(size_t, size_t width) : embedding_vec_size_(width) {}
template <> Cache::~gpu_cache() {}

template <> void Cache::Replace(const Key *keys, size_t count, const float *values, cudaStream_t, size_t) {
  for (size_t index = 0; index < count; index++)
    stored[keys[index]].assign(values + index * embedding_vec_size_, values + (index + 1) * embedding_vec_size_);
  std::string fault = getenv("FAULT") ? getenv("FAULT") : "";
  if (fault == "value") stored[keys[count - 1]].back() += 1;
  if (fault == "key") stored.erase(keys[0]);
}

template <>
void Cache::Query(const Key *keys, size_t count, float *values, uint64_t *missing_indexes, Key *missing_keys,
                  size_t *missing_count, cudaStream_t, size_t) {
  *missing_count = 0;
  for (size_t index = count; index--;) {  // the real one reports misses in no particular order
    if (auto found = stored.find(keys[index]); found != stored.end()) {
      std::copy(found->second.begin(), found->second.end(), values + index * embedding_vec_size_);
    } else {
      missing_indexes[*missing_count] = index;
      missing_keys[(*missing_count)++] = keys[index];
    }
  }
}
