# Shared code of the stand-in source trees. Each tree was written for this project, and accepts the same options as
# the upstream files that it cites.
include(FetchContent)
set(COMMON ${CMAKE_CURRENT_LIST_DIR})
file(GLOB CUDA /usr/local/cuda)
link_directories(${CUDA}/lib64)

# Fail on any other -D flag. CMake itself only warns about a variable that nothing reads.
function(accept_only)
  get_cmake_property(names CACHE_VARIABLES)
  foreach(name IN LISTS names)
    get_property(type CACHE ${name} PROPERTY TYPE)
    if(type STREQUAL UNINITIALIZED AND NOT name IN_LIST ARGN AND NOT name MATCHES "^(CMAKE|FETCHCONTENT)_")
      message(FATAL_ERROR "upstream has no option ${name}")
    endif()
  endforeach()
endfunction()

# Download a project at configure time. Without a network, this works only if its source is supplied under this name.
function(downloads name)
  FetchContent_Declare(${name} GIT_REPOSITORY https://upstream.invalid/${name}.git)
  FetchContent_MakeAvailable(${name})
  if(NOT EXISTS ${${name}_SOURCE_DIR}/supplied)
    message(FATAL_ERROR "${name} was not supplied")
  endif()
endfunction()

# Compile a kernel into an object file, with these nvcc flags.
function(kernel_object variable)
  set(object ${CMAKE_BINARY_DIR}/kernel.o)
  add_custom_command(OUTPUT ${object} COMMAND nvcc -Xcompiler -fPIC ${ARGN} -c ${COMMON}/kernel.cu -o ${object})
  set(${variable} ${object} PARENT_SCOPE)
endfunction()
