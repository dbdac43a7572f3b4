# Based on apache/arrow: docs/source/developers/cpp/building.rst at 070fbf2a4cf5 for the options and the CONDA default,
# and cpp/src/arrow/gpu/CMakeLists.txt at 0728148efef4 for the link to the driver.
cmake_minimum_required(VERSION 3.14)
project(arrow C)
include(../stand_in.cmake)
accept_only(ARROW_BUILD_STATIC ARROW_CUDA ARROW_DEPENDENCY_SOURCE ARROW_IPC ARROW_JEMALLOC ARROW_MIMALLOC
            ARROW_WITH_UTF8PROC)
if(NOT ARROW_DEPENDENCY_SOURCE STREQUAL SYSTEM OR NOT DEFINED ARROW_JEMALLOC OR ARROW_JEMALLOC)
  message(FATAL_ERROR "this would download a dependency")
endif()
add_library(arrow SHARED ${COMMON}/empty.c)
install(TARGETS arrow)
install(FILES ${COMMON}/empty.c DESTINATION include/arrow RENAME api.h)
if(ARROW_CUDA AND ARROW_IPC)
  find_library(DRIVER cuda NO_CMAKE_ENVIRONMENT_PATH NO_SYSTEM_ENVIRONMENT_PATH)
  add_library(arrow_cuda SHARED ${COMMON}/empty.c)
  target_link_libraries(arrow_cuda -Wl,--no-as-needed arrow ${DRIVER})
  install(TARGETS arrow_cuda)
endif()
