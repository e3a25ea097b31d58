# Compiles for macOS on Linux, with the compiler and the headers that scripts/macos.sh lays out in $TENSORFERRY_MACOS.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 23)  # The kernel of macOS 14, whose headers these are.
set(CMAKE_SYSTEM_PROCESSOR arm64 CACHE STRING "arm64 or x86_64")
set(root $ENV{TENSORFERRY_MACOS})
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${CMAKE_SYSTEM_PROCESSOR}-apple-darwin)
endforeach()
set(CMAKE_C_COMPILER ${root}/bin/clang)
set(CMAKE_CXX_COMPILER ${root}/bin/clang++)
set(CMAKE_OSX_SYSROOT ${root}/sdk)
find_program(CMAKE_AR llvm-ar REQUIRED)
find_program(CMAKE_RANLIB llvm-ranlib REQUIRED)
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")  # CMake requires one, though nothing is installed.

# The libraries are empty, so scripts/macos.sh checks afterwards that each undefined symbol is one of theirs.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -Wl,-undefined,dynamic_lookup")
endforeach()

include(${root}/libraries/architecture.cmake)
cmake_path(SET venv NORMALIZE ${root}/../venv)  # It has nanobind.
set(CMAKE_FIND_ROOT_PATH ${root}/libraries ${venv})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
