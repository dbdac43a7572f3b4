# Based on rapidsai/rmm cpp/CMakeLists.txt at 008a99b730c5, with the CMake minimum of the 26.10 wheel's own files.
cmake_minimum_required(VERSION 4.0)
project(RMM CXX)
include(../rapids.cmake)
accept_only(BUILD_BENCHMARKS BUILD_SHARED_LIBS BUILD_TESTS CUDA_STATIC_RUNTIME RMM_LOGGING_LEVEL RMM_NVTX)
file(WRITE ${CMAKE_BINARY_DIR}/rmm.cpp "namespace rmm { int align_up(int n, int to) { return (n + to - 1) / to * to; } }")
add_library(rmm SHARED ${CMAKE_BINARY_DIR}/rmm.cpp)
install_package(rmm aligned cuda_stream device_scalar version_config)
