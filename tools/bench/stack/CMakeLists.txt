# Builds gpu_cache as a standalone project. HugeCTR builds it as a subdirectory.
cmake_minimum_required(VERSION 3.20)
project(gpu_cache CXX CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include_directories(include)
# HugeCTR's compiler flags, plus <functional>, which one of the gpu_cache headers uses without including it.
add_compile_options(--expt-extended-lambda --expt-relaxed-constexpr --pre-include=functional)
add_subdirectory(src)
install(TARGETS gpu_cache)
install(DIRECTORY include/ TYPE INCLUDE)
