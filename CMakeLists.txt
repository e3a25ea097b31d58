cmake_minimum_required(VERSION 3.22)
project(tensorferry VERSION 0.1.0 LANGUAGES CXX)

option(TENSORFERRY_TESTS "Build the tests, examples and benchmarks" OFF)
option(TENSORFERRY_PYTHON "Build the Python extension in place" OFF)
option(TENSORFERRY_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

include(GNUInstallDirs)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Dependencies)

# A fused multiply-add rounds once where ggml rounds twice, and only some CPUs have one.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${TENSORFERRY_WERROR}>:-Werror>)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)  # g++ 12 raises it falsely inside std::string.

add_subdirectory(src)
add_subdirectory(cli)
if(TENSORFERRY_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()
if(TENSORFERRY_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples)
endif()
if(SKBUILD)
  install(TARGETS tensorferry_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  include(Install)
endif()
