# Based on rapidsai/cudf: cpp/CMakeLists.txt of 2026 (with CUDF_BUILD_STATIC_DEPS and librtcx), and two files in
# cpp/cmake/thirdparty that each fetch a branch: get_rtcx.cmake at 0764ae608585 and get_kvikio.cmake at 7f1c49b9784e.
cmake_minimum_required(VERSION 4.0)
project(CUDF CXX CUDA)
include(../rapids.cmake)
accept_only(BUILD_BENCHMARKS BUILD_SHARED_LIBS BUILD_TESTS CPM_kvikio_SOURCE CPM_rtcx_SOURCE CUDA_WARNINGS_AS_ERRORS
            CUDF_BUILD_STATIC_DEPS CUDF_BUILD_STREAMS_TEST_UTIL CUDF_BUILD_TESTUTIL CUDF_KVIKIO_REMOTE_IO
            DISABLE_DEPRECATION_WARNINGS USE_NVTX)
if(NOT EXISTS ${CPM_kvikio_SOURCE}/supplied OR NOT EXISTS ${CPM_rtcx_SOURCE}/supplied)
  message(FATAL_ERROR "KvikIO or librtcx would come from a branch")
endif()
find_package(rmm REQUIRED)
find_package(ZLIB REQUIRED)
file(WRITE ${CMAKE_BINARY_DIR}/cudf.cpp "#include \"${PROJECT_SOURCE_DIR}/cudf.hpp\"\nint cudf::size_of(data_type) { return 8; }")
add_library(cudf SHARED ${CMAKE_BINARY_DIR}/cudf.cpp ${COMMON}/kernel.cu)
target_link_libraries(cudf PRIVATE -Wl,--no-as-needed rmm::rmm ZLIB::ZLIB)
install_package(cudf aggregation column/column_factories groupby table/table version_config)
