#!/usr/bin/env bash
# Makes the archive of the program and the C library for one system, in build/dist. For Linux it runs in a
# manylinux_2_28 container, and for Windows on Debian.
#
# usage: program.sh linux-x86_64 | linux-arm64 | macos-arm64 | windows-x86_64
set -euo pipefail
cd "$(dirname "$0")/../.."
system=$1

# install_c_library BUILD PREFIX leaves out the C++ library, which is static and needs the libraries that it links.
install_c_library() {
  cmake --install "$1" --prefix "$2" --component runtime --strip
  cmake --install "$1" --prefix "$2" --component library
  rm -r "$2/lib/libtensorferry.a" "$2/lib/cmake"
  find "$2/include" -type f ! -name c.h -delete
}

make_tar() {
  MACOSX_DEPLOYMENT_TARGET=$(sed -n 's/.*MACOSX_DEPLOYMENT_TARGET = "\([0-9.]*\)".*/\1/p' pyproject.toml)
  export MACOSX_DEPLOYMENT_TARGET
  scripts/release/libraries.sh
  local build=$PWD/build/program name
  cmake -G Ninja -B "$build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR:PATH=lib \
    -DCMAKE_PROJECT_INCLUDE=scripts/release/settings.cmake
  cmake --build "$build"
  name=tensorferry-$("$build/tensorferry" --version | cut -d ' ' -f 2)-$system
  cmake --install "$build" --prefix "$build/$name" --component program --strip
  install_c_library "$build" "$build/$name"
  mkdir -p build/dist
  COPYFILE_DISABLE=1 tar -czf "build/dist/$name.tar.gz" -C "$build" "$name" # Otherwise macOS adds files named ._*.
}

make_zip() {
  # shellcheck source=/dev/null
  source scripts/environment.sh
  need_packages zip
  ./dev package windows
  cmake --build build/windows --target tensorferry_c
  install_c_library build/windows "$PWD/build/windows/c-library"
  cd build/windows/c-library
  zip --quiet --recurse-paths ../../dist/tensorferry-*-"$system".zip .
}

if [ "$system" = windows-x86_64 ]; then make_zip; else make_tar; fi
