# Compiles for macOS on Linux, for ./dev. Nothing that it builds can run; see docs/macos.md.
export TENSORFERRY_MACOS=$cache/macos
# This release holds clang 18 and libc++ 18, which is Xcode 16's, and the C headers of macOS 14.
macos_zig=ziglang==0.13.0.post1

# Lays out zig's headers as an SDK, and runs its clang directly. `zig c++` would turn off libc++'s availability markup,
# which makes it an error to use what the deployment target lacks.
install_macos_compiler() {
  local zig=$TENSORFERRY_MACOS/zig/ziglang sdk=$TENSORFERRY_MACOS/sdk/usr bin=$TENSORFERRY_MACOS/bin
  "$python" -m pip install --quiet --no-deps --no-compile --target "$TENSORFERRY_MACOS/zig" "$macos_zig"
  mkdir -p "$sdk/lib" "$bin"
  cp -r "$zig/lib/libc/include/any-macos-any" "$sdk/include"
  mkdir "$sdk/include/c++"
  cp -r "$zig/lib/libcxx/include" "$sdk/include/c++/v1"
  cp "$zig"/lib/libcxxabi/include/* "$sdk/include/c++/v1"
  cp "$zig/lib/libc/darwin/libSystem.tbd" "$sdk/lib"
  empty_library "$sdk/lib/libc++.a" "$sdk/lib/libiconv.a"
  ln -s "$(dirname "$(readlink -f "$(command -v ld.lld)")")/ld64.lld" "$bin"
  # zig's libc++ has no __config_site, so the macros stand for Apple's.
  local flags=(-B "$bin" -resource-dir "$zig/lib" -D_LIBCPP_ABI_VERSION=1 -D_LIBCPP_ABI_NAMESPACE=__1
    -D_LIBCPP_PSTL_CPU_BACKEND_SERIAL -D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE)
  printf '#!/bin/bash\nexec %q clang %s "$@"\n' "$zig/zig" "${flags[*]@Q}" >"$bin/clang"
  printf '#!/bin/bash\nexec %q --driver-mode=g++ "$@"\n' "$bin/clang" >"$bin/clang++"
  chmod +x "$bin/clang" "$bin/clang++"
}

empty_library() { printf '!<arch>\n' | tee "$@" >/dev/null; }

# Copies the headers and CMake files of this machine's libraries away from the C library's headers. Each library itself
# becomes an empty one, and its C symbols go in a list.
install_macos_libraries() {
  local root=$TENSORFERRY_MACOS/libraries triplet providers file files
  triplet=$(g++ -print-multiarch)
  # Several packages can provide these two headers.
  mapfile -t providers < <(dpkg-query --search /usr/include/jpeglib.h "/usr/include/$triplet/curl/curl.h" | sed 's/: .*//')
  mapfile -t files < <(dpkg-query --listfiles "$@" "${providers[@]}")
  mkdir -p "$root/usr/lib/$triplet"
  for file in "${files[@]}"; do
    [ -f "$file" ] || continue
    case $file in
      /usr/include/*) install -D -m 644 "$file" "$root${file/\/$triplet/}" ;;
      *.cmake) install -D -m 644 "$file" "$root$file" ;;
      *.a) empty_library "$root/usr/lib/$triplet/${file##*/}" ;;
      *.so)
        empty_library "$root/usr/lib/$triplet/"{"${file##*/}","$(basename "$(readlink -f "$file")")"}
        llvm-nm --dynamic --defined-only --format=just-symbols "$file" | sed 's/@.*//' >>"$root/symbols.txt"
        ;;
    esac
  done
  echo "set(CMAKE_LIBRARY_ARCHITECTURE $triplet)" >"$root/architecture.cmake"
  # Debian's pyconfig.h only picks the one for the system, and knows no macOS.
  file=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  cp -rL "$file" "$root/python"
  file=${file/\/include\//\/include\/$triplet\/}/pyconfig.h
  [ ! -f "$file" ] || cp "$file" "$root/python"
}

need_macos() {
  need_python
  need_libraries
  need_packages lld llvm
  local wanted
  wanted=$(echo "$macos_zig" && "$python" --version && dpkg-query --show "${libraries[@]}")
  [ "$wanted" != "$(cat "$TENSORFERRY_MACOS/wanted.txt" 2>/dev/null)" ] || return 0
  echo "Installing a compiler for macOS in $TENSORFERRY_MACOS" >&2
  rm -rf "$TENSORFERRY_MACOS"
  install_macos_compiler
  install_macos_libraries "${libraries[@]}"
  echo "$wanted" >"$TENSORFERRY_MACOS/wanted.txt"
}

# The linker leaves every symbol that is not in libSystem for later. Each must belong to one of the libraries, or to
# Python or the C++ runtime.
check_macos_symbols() {
  local program missing status=0
  # In a mangled name, the namespace follows the marks for tables and qualifiers. "St" and "Sa" stand for std.
  local namespaces='_Z(T[VTIS]|Th[n0-9]+_|Tv[n0-9_]+_)?N?K?(St|Sa|10__cxxabiv1|3fmt|3hwy|4pugi|7testing)'
  local runtime='_Z(nw|na|dl|da|TI[a-z]$)|__(cxa|gxx|dynamic_cast)|iconv|_?Py|main$'
  for program in "$@"; do
    missing=$(llvm-nm -m --undefined-only "$program" | sed -n 's/.* _\([^ ]*\) (dynamically looked up)$/\1/p' |
      grep -vxFf "$TENSORFERRY_MACOS/libraries/symbols.txt" | grep -vE "^($namespaces|$runtime)" | llvm-cxxfilt) || true
    [ -z "$missing" ] || { printf '%s lacks:\n%s\n' "$program" "$missing" >&2 && status=1; }
  done
  return "$status"
}

compile_macos() {
  need_macos
  local programs
  TENSORFERRY_WERROR=ON build macos "$@"
  mapfile -t programs < <(find build/macos -name CMakeFiles -prune -o -type f -executable -print)
  check_macos_symbols "${programs[@]}"
  echo "Compiled and linked for macOS: ${programs[*]#build/macos/}"
}
