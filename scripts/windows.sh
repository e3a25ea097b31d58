# Builds for Windows on Debian, and tests under Wine, for ./dev.
export TENSORFERRY_WINDOWS=$cache/windows

# The libraries are built again whenever their script changes.
need_windows_libraries() {
  need_packages g++-mingw-w64-x86-64-posix libz-mingw-w64-dev cmake ninja-build make nasm m4 dpkg-dev "${libraries[@]}"
  cmp -s scripts/windows_libraries.sh "$TENSORFERRY_WINDOWS/stamp" && return
  echo "Building the libraries for Windows in $TENSORFERRY_WINDOWS" >&2
  scripts/windows_libraries.sh
  cp scripts/windows_libraries.sh "$TENSORFERRY_WINDOWS/stamp"
}

# Wine gets a Windows of its own, whose server stays up between the tests' many short runs.
start_wine() {
  need_packages wine wine64
  export WINEPREFIX=${TENSORFERRY_WINE:-$cache/wine} WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
  export LC_ALL=C.UTF-8 # Wine takes the encoding of file names from the locale.
  mkdir -p "$WINEPREFIX"
  if wineserver --persistent; then trap 'wineserver --kill' EXIT; fi
  wine wineboot >/dev/null 2>&1
}

test_windows() {
  need_python
  need_windows_libraries
  build dev tensorferry_cli
  build windows
  start_wine
  # Debian's Wine now and then fails to start, if Linux has put its heap at an address that Windows reserves.
  local fixed_addresses=(setarch --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
  run_sharded "${fixed_addresses[@]}" wine build/windows/tests/cpp/unit_tests.exe
  "${fixed_addresses[@]}" "$python" -m pytest tests/windows --numprocesses=logical "$@"
  [ $# -ne 0 ] || test_windows_python "${fixed_addresses[@]}"
}

package_windows() {
  need_windows_libraries
  build windows tensorferry_cli
  "$python" scripts/windows_package.py build/windows "$TENSORFERRY_WINDOWS/licenses" build/dist
}
