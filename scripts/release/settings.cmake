# Builds for a release, against what libraries.sh has installed. CMAKE_PROJECT_INCLUDE names this file.
set(release_libraries ${PROJECT_SOURCE_DIR}/build/libraries)
list(PREPEND CMAKE_PREFIX_PATH ${release_libraries})
set(CMAKE_FIND_FRAMEWORK LAST)

if(WIN32)
  # The C libraries' headers are MSYS2's, and lie beside its compiler.
  get_filename_component(msys2_prefix ${CMAKE_CXX_COMPILER}/../.. ABSOLUTE)
  list(APPEND CMAKE_PREFIX_PATH ${msys2_prefix})
  add_compile_definitions(LERC_STATIC)
  string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -liphlpapi")  # For a newer libcurl than Debian's.
elseif(NOT APPLE)
  # The static libraries' symbols stay private, so that no other copy in the process replaces them.
  add_link_options(LINKER:--exclude-libs,ALL)
  set(ENV{CUDA_HOME} /usr/local/cuda-12.8)
  function(require_gpu_kernels)
    if(NOT TENSORFERRY_NVCC_WORKS)
      message(FATAL_ERROR "A release for Linux holds the GPU's kernels, but no nvcc compiles them.")
    endif()
  endfunction()
  cmake_language(DEFER CALL require_gpu_kernels)
endif()

if(SKBUILD)
  install(DIRECTORY ${release_libraries}/licenses DESTINATION ${SKBUILD_METADATA_DIR})
else()
  install(DIRECTORY ${release_libraries}/licenses DESTINATION share/doc/tensorferry COMPONENT program)
endif()
