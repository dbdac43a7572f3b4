// Inserts keys into HugeCTR's cache, queries them along with keys that were never inserted, and compares every value.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <nv_gpu_cache.hpp>
#include <vector>

using Key = long long;
using Cache = gpu_cache::gpu_cache<Key, uint64_t, std::numeric_limits<Key>::max(), SET_ASSOCIATIVITY, SLAB_SIZE>;

// Each cache set has room for 64 keys and receives about 4, so no key is evicted.
constexpr size_t KEYS = 1024, SETS = 256, WIDTH = 16;

static Key key(size_t index) { return index * 1000003 + 17; }
static float value(size_t position) { return position + 0.5f; }

template <typename T> T *to_device(const std::vector<T> &host) {
  T *device;
  CUDA_CHECK(cudaMalloc(&device, host.size() * sizeof(T)));
  CUDA_CHECK(cudaMemcpy(device, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

template <typename T> std::vector<T> to_host(const T *device, size_t count) {
  std::vector<T> host(count);
  CUDA_CHECK(cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
  return host;
}

static void require(bool holds, const std::string &problem) {
  if (!holds) throw std::runtime_error(problem);
}

int main() try {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  require(driver, "no NVIDIA driver here. Start the container with its GPUs attached");

  std::vector<Key> keys(2 * KEYS);  // only the first half is inserted
  std::vector<float> values(KEYS * WIDTH);
  for (size_t index = 0; index < keys.size(); index++) keys[index] = key(index);
  for (size_t position = 0; position < values.size(); position++) values[position] = value(position);
  Key *queried = to_device(keys), *missing_keys = to_device(std::vector<Key>(keys.size()));
  float *found = to_device(std::vector<float>(keys.size() * WIDTH));
  uint64_t *missing_indexes = to_device(std::vector<uint64_t>(keys.size()));
  size_t *missing_count = to_device(std::vector<size_t>(1));

  Cache cache(SETS, WIDTH);
  cache.Replace(queried, KEYS, to_device(values), nullptr);
  cache.Query(queried, keys.size(), found, missing_indexes, missing_keys, missing_count, nullptr);
  CUDA_CHECK(cudaDeviceSynchronize());

  size_t misses = to_host(missing_count, 1)[0];
  require(misses == KEYS, std::to_string(misses) + " keys missed, expected " + std::to_string(KEYS));
  std::vector<Key> missed = to_host(missing_keys, misses);
  std::sort(missed.begin(), missed.end());
  require(std::equal(missed.begin(), missed.end(), keys.begin() + KEYS), "a key that was inserted is missing");
  std::vector<float> read = to_host(found, values.size());
  for (size_t position = 0; position < values.size(); position++)
    require(read[position] == values[position], "wrong value for key " + std::to_string(key(position / WIDTH)));
  printf("%zu keys read back, and %zu others missed\n", KEYS, misses);
} catch (const std::exception &error) {
  fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
