# Compiles the extension for another Python, and links it to the library that is already built in TENSORFERRY_BUILD.
cmake_minimum_required(VERSION 3.22)
project(tensorferry_bundle LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(TENSORFERRY_UNITY ON)
add_compile_options(-ffp-contract=off)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/../../cmake)
include(Dependencies)
include(UnityBuild)
include(${TENSORFERRY_BUILD}/tensorferryTargets.cmake)
add_subdirectory(../../python python)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
