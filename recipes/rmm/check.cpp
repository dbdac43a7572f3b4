// Calls into librmm. With an argument, also copies a number through memory that RMM allocates on the GPU.
#include <iostream>
#include <rmm/aligned.hpp>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_scalar.hpp>
#include <rmm/version_config.hpp>

int main(int argc, char **) try {
  std::cout << "RMM " << RMM_VERSION_MAJOR << '.' << RMM_VERSION_MINOR << ": 1000 aligns to "
            << rmm::align_up(1000, 256) << '\n';
  if (argc == 1) return 0;
  rmm::cuda_stream owner;
  auto const stream = owner.value();  // RMM 26.10 would try to use the cuda_stream itself as a memory resource
  int const sent = 42;
  rmm::device_scalar<int> number(sent, stream);
  if (number.value(stream) != sent) throw std::runtime_error("the value read back from the GPU differs");
  std::cout << "allocation ok\n";
} catch (std::exception const &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
