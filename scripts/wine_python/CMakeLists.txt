# Cross-compiles the extension for the Windows Python in WINDOWS_PYTHON, and links it to the library that is already
# built in TENSORFERRY_BUILD. Like a release's, it uses the stable ABI.
cmake_minimum_required(VERSION 3.22)
project(tensorferry_wine_python LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(TENSORFERRY_UNITY ON)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/../../cmake)
include(Dependencies)
include(UnityBuild)
include(Windows)
include(${TENSORFERRY_BUILD}/tensorferryTargets.cmake)

# FindPython cannot run that Python, so its results are stated here. Python_EXECUTABLE is this machine's, with nanobind.
set(Python_VERSION 3.12)
set(Python_INTERPRETER_ID Python)
set(Python_INCLUDE_DIRS ${WINDOWS_PYTHON}/include)
set(Python_SOABI cp312-win_amd64)
set(Python_SOSABI "")
add_executable(Python::Interpreter IMPORTED)
foreach(target Python::Module Python::SABIModule)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${WINDOWS_PYTHON}/libs/python3.lib)
endforeach()

add_subdirectory(../../python python)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/../../python/tensorferry)

add_library(bcryptprimitives MODULE process_prng.c)
set_target_properties(bcryptprimitives PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${WINDOWS_PYTHON})
target_link_libraries(bcryptprimitives PRIVATE bcrypt)
