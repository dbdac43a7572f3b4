# HugeCTR builds gpu_cache as a subdirectory. This file builds it as a standalone project.
cmake_minimum_required(VERSION 3.20)
project(gpu_cache CXX CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include_directories(${GPU_CACHE_SOURCE}/include)
# Use HugeCTR's compiler flags, and pre-include <functional>, which one of its headers fails to include.
add_compile_options(--expt-extended-lambda --expt-relaxed-constexpr --pre-include=functional)
add_subdirectory(${GPU_CACHE_SOURCE}/src library)

add_executable(gpu-cache-check check.cu)
target_link_libraries(gpu-cache-check gpu_cache)
install(TARGETS gpu_cache gpu-cache-check)
install(DIRECTORY ${GPU_CACHE_SOURCE}/include/ TYPE INCLUDE)
