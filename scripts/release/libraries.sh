#!/usr/bin/env bash
# Installs the tools that a release needs, and in build/libraries, static libraries and their licences. It runs in a
# manylinux_2_28 container, on macOS, and in MSYS2's UCRT64 shell. macOS has bash 3.2.
set -euo pipefail
cd "$(dirname "$0")/../.."
prefix=$PWD/build/libraries
jobs=$(getconf _NPROCESSORS_ONLN)
system=$(uname)

prepare_linux() {
  local machine=x86_64 tools=(cuda-minimal-build-12-8)
  if [ "$(uname -m)" = x86_64 ]; then tools+=(nasm); else machine=sbsa; fi
  dnf config-manager --add-repo "https://developer.download.nvidia.com/compute/cuda/repos/rhel8/$machine/cuda-rhel8.repo"
  dnf install --assumeyes "${tools[@]}"
  pipx install ninja # The system's is too old for the rule that compiles the kernels.
}

# Homebrew gives only tools. Its libraries are built for the newest macOS, and some have no static archive.
prepare_macos() {
  : "${MACOSX_DEPLOYMENT_TARGET:?must be set, as in pyproject.toml}"
  brew install autoconf automake libtool ninja
}

# MSYS2 has static archives of the C libraries. In this prefix, CMake finds them before the DLLs' import libraries.
prepare_windows() {
  local name
  for name in gcc ninja isa-l lerc libdeflate libjpeg-turbo libpng libwebp libyaml nettle xz zlib zstd; do
    echo "$MINGW_PACKAGE_PREFIX-$name"
  done | xargs pacman --sync --needed --noconfirm
  cp "$MINGW_PREFIX"/lib/lib{isal,Lerc,deflate,jpeg,png,webp,yaml,nettle,lzma,z,zstd}.a "$prefix/lib"
  cp -r "$MINGW_PREFIX"/share/licenses/{crt,gcc-libs,winpthreads,zlib} "$prefix/licenses"
  pacman --query | grep "^$MINGW_PACKAGE_PREFIX-" >"$prefix/licenses/msys2-packages.txt"
  export CC=gcc CXX=g++
  export MSYS=winsymlinks:lnk # Otherwise tar fails at a symbolic link that comes before its target.
}

# with_cmake FOLDER [OPTION...]
with_cmake() {
  cmake -G Ninja -S "$1" -B out -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$prefix" \
    -DCMAKE_INSTALL_LIBDIR:PATH=lib -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "${@:2}"
  cmake --build out --target install
}

with_configure() {
  ./configure --prefix="$prefix" --libdir="$prefix/lib" --disable-shared "$@"
  make -j "$jobs"
  make install
}

# Linux and macOS load their own libcurl at run time, and Windows has none.
install_curl() {
  if [ "$system" = windows ]; then
    with_cmake . -DHTTP_ONLY=ON -DCURL_USE_SCHANNEL=ON -DENABLE_UNICODE=ON -DCURL_USE_{LIBPSL,LIBSSH2,PKGCONFIG}=OFF \
      -DCURL_{BROTLI,ZLIB,ZSTD}=OFF -DUSE_{LIBIDN2,NGHTTP2}=OFF -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS}=OFF
  else
    cp -R include/curl "$prefix/include"
  fi
}

install_codec() {
  case $1 in
    isa-l) ./autogen.sh && with_configure --with-pic ;;
    lerc) with_cmake . ;;
    libdeflate) with_cmake . -DLIBDEFLATE_BUILD_{GZIP,SHARED_LIB}=OFF ;;
    libjpeg-turbo) with_cmake . -DREQUIRE_SIMD=ON -DENABLE_SHARED=OFF -DWITH_{TESTS,TOOLS,TURBOJPEG}=OFF ;;
    libpng) with_configure --with-pic --disable-tests --disable-tools ;;
    libwebp) with_cmake . -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,EXTRAS,GIF2WEBP,IMG2WEBP,VWEBP,WEBPINFO,WEBPMUX}=OFF ;;
    libyaml) with_cmake . ;;
    nettle) with_configure --disable-{documentation,openssl,public-key} ;;
    xz) with_configure --with-pic --disable-{doc,lzmadec,lzmainfo,nls,scripts,xz,xzdec} ;;
    zstd) with_cmake build/cmake -DZSTD_BUILD_{PROGRAMS,SHARED,TESTS}=OFF ;;
  esac
}

install_library() {
  case $1 in
    cli11) with_cmake . -DCLI11_BUILD_{DOCS,EXAMPLES,TESTS}=OFF -DCLI11_PRECOMPILED=OFF ;;
    curl) install_curl ;;
    fmt) with_cmake . -DFMT_{DOC,MODULE,TEST}=OFF ;;
    highway) with_cmake . -DHWY_ENABLE_{CONTRIB,EXAMPLES,TESTS}=OFF ;;
    nlohmann-json) with_cmake . -DJSON_BuildTests=OFF ;;
    protozero) cp -R include/protozero "$prefix/include" ;;
    pugixml) with_cmake . ;;
    *) [ "$system" = windows ] || install_codec "$1" ;;
  esac
}

# unpack ADDRESS SHA256 puts an archive's files in the working folder.
unpack() {
  curl --fail --silent --show-error --location --retry 5 --output ../archive "$1"
  if [ "$(cmake -E sha256sum ../archive | cut -c 1-64)" != "$2" ]; then
    echo "$1 does not have the SHA-256 $2" >&2
    exit 1
  fi
  tar -xf ../archive --strip-components=1 --no-same-owner
}

copy_licences() {
  local file
  for file in L[Ii][Cc][Ee][Nn][Ss][Ee]* COPYING* NOTICE PATENTS README.ijg; do
    [ ! -f "$file" ] || cp "$file" "$1"
  done
  [ -n "$(ls "$1")" ] || { echo "$PWD has no licence" >&2 && exit 1; }
}

rm -rf "$prefix"
mkdir -p "$prefix"/{include,lib,licenses}
cp scripts/release/libraries.txt "$prefix/licenses" # The LGPL asks for directions to Nettle's source.
case $system in
  Linux) prepare_linux ;;
  Darwin) prepare_macos ;;
  *) system=windows && prepare_windows ;;
esac
while read -r -u 3 name sha256 address; do
  [ "$name" != "#" ] || continue
  mkdir -p "$prefix/"{sources,licenses}"/$name"
  cd "$prefix/sources/$name"
  unpack "$address" "$sha256"
  install_library "$name"
  copy_licences "$prefix/licenses/$name"
done 3<scripts/release/libraries.txt
cd "$prefix"
rm -rf sources
