cmake_minimum_required(VERSION 3.20)
project(app CUDA)

# hpcbuild sets CMAKE_CUDA_ARCHITECTURES from the SM list.
add_executable(app app.cu)
install(TARGETS app)
