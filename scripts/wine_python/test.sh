# shellcheck shell=bash disable=SC2154
# Runs the Python package's tests on conda-forge's Python for Windows, under Wine, for ./dev.

need_windows_python() {
  windows_python=$cache/windows-python
  local wanted
  wanted=$(cat scripts/wine_python/{python,requirements}.txt)
  if [ "$wanted" = "$(cat "$windows_python/wanted.txt" 2>/dev/null)" ]; then return; fi
  CONDA_SUBDIR=win-64 install_from_conda_forge "$windows_python" scripts/wine_python/python.txt
  # Wine would confuse lib with Lib, and Wine 8 lacks a function that the optional module _wmi calls.
  rm -rf "${windows_python:?}/lib" "$windows_python/DLLs/_wmi.pyd"
  "$python" -m pip install --quiet --no-compile --no-warn-conflicts --only-binary :all: --platform win_amd64 \
    --python-version 3.12 --upgrade --target "$windows_python/Lib/site-packages" -r scripts/wine_python/requirements.txt
  echo "$wanted" >"$windows_python/wanted.txt"
}

# test_windows_python [COMMAND...] needs the library in build/windows, and a Wine that has started. COMMAND runs wine.
test_windows_python() {
  need_windows_python
  cmake -G Ninja -S scripts/wine_python -B build/windows-extension --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    --toolchain "$PWD/cmake/mingw.cmake" -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" \
    -DPython_EXECUTABLE="$python" -DWINDOWS_PYTHON="$windows_python" -DTENSORFERRY_BUILD="$PWD/build/windows" >/dev/null
  ninja -C build/windows-extension -j "$(getconf _NPROCESSORS_ONLN)"
  # These tests need /proc, GNU time, fork or kill. tests.txt also leaves out long double, which is f64 on Windows.
  local for_posix="a_view_never_changes or handles_survive or ctrl_c or needs_only_the_size or forked or leaks or it_streams"
  # NumPy needs Microsoft's own C runtime, which comes with that Python. The tests write text without naming its encoding.
  WINEDLLOVERRIDES="$WINEDLLOVERRIDES;ucrtbase=n,b" TENSORFERRY_PROGRAM=$(winepath -w build/windows/tensorferry.exe) \
    PYTHONUTF8=1 "$@" wine "$windows_python/python.exe" -m pytest @scripts/wine_python/tests.txt -k "not ($for_posix)" \
    </dev/null 2>&1 | cat
}
