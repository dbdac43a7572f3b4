cmake_minimum_required(VERSION 3.30)
project(tally CXX)

find_package(Arrow REQUIRED)
find_package(cudf REQUIRED)
find_package(MPI REQUIRED)

add_executable(tally tally.cpp)
target_compile_features(tally PRIVATE cxx_std_20)
target_link_libraries(tally Arrow::arrow_shared cudf::cudf MPI::MPI_CXX)
install(TARGETS tally)
