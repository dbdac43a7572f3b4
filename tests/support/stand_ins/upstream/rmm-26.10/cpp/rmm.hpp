// The minimum that the check program needs to compile. Only align_up works.
#pragma once
#define RMM_VERSION_MAJOR 26
#define RMM_VERSION_MINOR 10
namespace rmm {
int align_up(int, int);
struct cuda_stream { void *value() { return nullptr; } };
template <class T> struct device_scalar {
  device_scalar(T, void *) {}
  T value(void *) { return {}; }
};
}
