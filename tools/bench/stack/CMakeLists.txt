# HugeCTR builds gpu_cache as a part of itself. This makes it a project of its own.
cmake_minimum_required(VERSION 3.20)
project(gpu_cache CXX CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include_directories(include)
# As HugeCTR compiles it, and with a header that one of its own forgets.
add_compile_options(--expt-extended-lambda --expt-relaxed-constexpr --pre-include=functional)
add_subdirectory(src)
install(TARGETS gpu_cache)
install(DIRECTORY include/ TYPE INCLUDE)
