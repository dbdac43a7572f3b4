# What the stand-in source trees share. Each is our own text, and accepts what the upstream file that it cites does.
include(FetchContent)
set(COMMON ${CMAKE_CURRENT_LIST_DIR})
file(GLOB CUDA /usr/local/cuda)
link_directories(${CUDA}/lib64)

# CMake only warns of a -D flag that nothing reads. Here it is an error.
function(accept_only)
  get_cmake_property(names CACHE_VARIABLES)
  foreach(name IN LISTS names)
    get_property(type CACHE ${name} PROPERTY TYPE)
    if(type STREQUAL UNINITIALIZED AND NOT name IN_LIST ARGN AND NOT name MATCHES "^(CMAKE|FETCHCONTENT)_")
      message(FATAL_ERROR "upstream has no option ${name}")
    endif()
  endforeach()
endfunction()

# A download at configure time. With no network, it works only if the source is supplied under this very name.
function(downloads name)
  FetchContent_Declare(${name} GIT_REPOSITORY https://upstream.invalid/${name}.git)
  FetchContent_MakeAvailable(${name})
  if(NOT EXISTS ${${name}_SOURCE_DIR}/supplied)
    message(FATAL_ERROR "${name} was not supplied")
  endif()
endfunction()

# An object with a kernel, from nvcc with these flags.
function(kernel_object variable)
  set(object ${CMAKE_BINARY_DIR}/kernel.o)
  add_custom_command(OUTPUT ${object} COMMAND nvcc -Xcompiler -fPIC ${ARGN} -c ${COMMON}/kernel.cu -o ${object})
  set(${variable} ${object} PARENT_SCOPE)
endfunction()
