#!/usr/bin/env bash
# Installs for 64-bit Windows, in $TENSORFERRY_WINDOWS, the static libraries that tensorferry links, and their licences.
# They are built from Debian 12's source packages, so they have the versions and the fixes that the Linux build has.
set -euo pipefail
prefix=$TENSORFERRY_WINDOWS
work=$prefix/work
scripts=$(cd "$(dirname "$0")" && pwd)
host=x86_64-w64-mingw32
export CC=$host-gcc-posix CXX=$host-g++-posix AR=$host-ar RANLIB=$host-ranlib
# MinGW's GCC does not align the stack for AVX, so the assembler makes every vector move an unaligned one.
export CFLAGS="-O2 -DNDEBUG -w -Wa,-muse-unaligned-vector-move"
export CXXFLAGS=$CFLAGS

# Those that take longest come first.
sources=(libzstd curl nettle libjpeg-turbo libisal googletest xz-utils lerc libwebp libpng1.6 highway fmtlib pugixml libdeflate
  libyaml)

# put FOLDER FILE...
put() { install -D -m 644 -t "$prefix/$1" "${@:2}"; }

# cmake_build TARGET [OPTION...]
cmake_build() {
  cmake -G Ninja -B out --toolchain "$scripts/../cmake/mingw.cmake" -DCMAKE_INSTALL_PREFIX="$prefix" \
    -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "${@:2}"
  ninja -C out -j 1 "$1"
}

# archive NAME ARGUMENT... compiles the sources among the compiler's arguments into libNAME.a.
archive() {
  # shellcheck disable=SC2086
  $CC $CFLAGS -c "${@:2}"
  $AR rcs "$prefix/lib/lib$1.a" ./*.o
}

build_library() {
  case $1 in
    curl) # With Schannel, HTTPS uses the system's TLS and certificates.
      mkdir lib/$host
      CPPFLAGS="-DHTTP_ONLY -DCURL_STATICLIB" make -C lib -f Makefile.mk libcurl.a ARCH=w64 CFG=-schannel-sspi-ipv6-unicode
      put lib lib/libcurl.a
      put include/curl include/curl/*.h
      ;;
    fmtlib) cmake_build install -DFMT_DOC=OFF -DFMT_TEST=OFF ;;
    googletest) cmake_build install -DBUILD_GMOCK=OFF -DCMAKE_CXX_FLAGS=-O0 ;;
    highway) cmake_build install -DHWY_ENABLE_CONTRIB=OFF -DHWY_ENABLE_EXAMPLES=OFF -DHWY_ENABLE_TESTS=OFF ;;
    lerc)
      archive Lerc -std=c++17 -DLERC_STATIC src/LercLib/*.cpp src/LercLib/Lerc1Decode/*.cpp
      put include src/LercLib/include/*.h
      sed -i '1i #define LERC_STATIC' "$prefix/include/Lerc_c_api.h"
      ;;
    libdeflate)
      archive deflate -I. lib/*.c lib/x86/*.c
      put include libdeflate.h
      ;;
    libisal)
      make -f Makefile.unx lib arch=mingw units="crc igzip" CC="$CC" AR="$AR" AS=nasm DEBUG=
      install -m 644 bin/isa-l.a "$prefix/lib/libisal.a"
      put include/isa-l include/*.h
      ;;
    libjpeg-turbo)
      cmake_build jpeg-static -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
      put lib out/libjpeg.a
      put include jpeglib.h jerror.h jmorecfg.h out/jconfig.h
      ;;
    libpng1.6)
      cp scripts/pnglibconf.h.prebuilt pnglibconf.h
      archive png png.c png{error,get,mem,pread,read,rio,rtran,rutil,set,trans,wio,write,wtran,wutil}.c
      put include png.h pngconf.h pnglibconf.h
      ;;
    libwebp) # Only the decoder.
      make -f makefile.unix src/libwebpdecoder.a CC="$CC" AR="$AR" EXTRA_FLAGS="$CFLAGS"
      install -m 644 src/libwebpdecoder.a "$prefix/lib/libwebp.a"
      put include/webp src/webp/{decode,types}.h
      ;;
    libyaml)
      cmake_build yaml
      put lib out/libyaml.a
      put include include/yaml.h
      sed -i '1i #define YAML_DECLARE_STATIC' "$prefix/include/yaml.h"
      ;;
    libzstd)
      archive zstd -DZSTD_DISABLE_ASM lib/{common,compress,decompress}/*.c
      put include lib/{zstd,zstd_errors}.h
      ;;
    nettle)
      ./configure --host=$host --enable-fat --disable-{shared,public-key,openssl,documentation,dependency-tracking}
      make libnettle.a
      put lib libnettle.a
      put include/nettle ./*.h
      ;;
    pugixml) cmake_build install ;;
    xz-utils)
      cmake_build liblzma
      put lib out/liblzma.a
      put include src/liblzma/api/lzma.h
      put include/lzma src/liblzma/api/lzma/*.h
      ;;
  esac
}

# The list of source packages is kept apart from the system's, which stays as it is.
download_sources() {
  mkdir -p "$work"/apt/{lists,archives}/partial
  printf 'deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/%s main\n' \
    "debian bookworm" "debian-security bookworm-security" >"$work/apt/sources.list"
  local apt=(apt-get -qq -o Dir::State="$work/apt" -o Dir::Cache="$work/apt" -o Dir::Etc::SourceParts=-
    -o Dir::Etc::SourceList="$work/apt/sources.list" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" source --only-source --download-only "${sources[@]}" >/dev/null)
}

# zlib comes ready for MinGW, and the others are only headers.
copy_installed_libraries() {
  put lib /usr/$host/lib/libz.a
  put include /usr/$host/include/{zlib,zconf}.h
  cp -r /usr/include/{nlohmann,CLI,protozero} "$prefix/include"
  put share/cmake/nlohmann_json /usr/share/cmake/nlohmann_json/*
  put share/cmake/CLI11 /usr/share/cmake/CLI11/*
  local pair
  for pair in zlib:libz-mingw-w64-dev nlohmann-json:nlohmann-json3-dev cli11:libcli11-dev protozero:libprotozero-dev \
    mingw-w64:mingw-w64-common gcc:gcc-mingw-w64-base; do
    install -D -m 644 "/usr/share/doc/${pair#*:}/copyright" "$prefix/licenses/${pair%:*}.txt"
  done
}

# With the name of a source package, the script installs that one.
if [ $# -eq 1 ]; then
  exec 3>&2 >"$work/$1.log" 2>&1
  trap 'tail -n 30 "$work/$1.log" >&3; echo "$1 did not build; see $work/$1.log" >&3' EXIT
  dpkg-source --extract "$work/$1"_*.dsc "$work/$1"
  cd "$work/$1"
  build_library "$1"
  [ "$1" = googletest ] || install -m 644 debian/copyright "$prefix/licenses/$1.txt"
  trap - EXIT
  exit
fi

rm -rf "$prefix"
download_sources
copy_installed_libraries
printf '%s\n' "${sources[@]}" | xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 "$0"
rm -rf "$work"
