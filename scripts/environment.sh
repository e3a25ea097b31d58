# Installs tools and builds, for ./dev. What it installs for the user alone goes in one folder outside the checkout.
cache=${TENSORFERRY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tensorferry}
python=$cache/venv/bin/python
export TENSORFERRY_PEERS=$cache/peers TENSORFERRY_SERVERS=$cache/servers TENSORFERRY_NVIDIA=$cache/nvidia
export TENSORFERRY_ARM=$cache/arm
libraries=(libhwy-dev libisal-dev zlib1g-dev libfmt-dev nlohmann-json3-dev libcli11-dev libdeflate-dev libzstd-dev liblzma-dev
  libjpeg-dev libwebp-dev liblerc-dev libpng-dev nettle-dev libpugixml-dev libprotozero-dev libyaml-dev libgtest-dev
  libtiff-dev)

# Elsewhere than on Debian or Ubuntu it does nothing, and CMake names the libraries that are missing.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package missing=() as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_python() {
  need_packages python3 python3-venv python3-dev ca-certificates time
  if [ -x "$python" ] && cmp -s scripts/requirements.txt "$cache/venv/requirements.txt"; then return; fi
  echo "Installing Python packages in $cache/venv" >&2
  python3 -m venv --clear "$cache/venv"
  "$python" -m pip install --quiet -r scripts/requirements.txt
  cp scripts/requirements.txt "$cache/venv/"
}

# install_from_conda_forge FOLDER LIST [PACKAGE...]
install_from_conda_forge() {
  local conda specs
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  if [ -z "$conda" ]; then
    echo "The programs in $2 come from conda-forge. Install micromamba, mamba or conda, and run this again." >&2
    exit 1
  fi
  echo "Installing $2 in $1" >&2
  rm -rf "$1"
  mapfile -t specs <"$2"
  "$conda" create --yes --prefix "$1" --override-channels --channel conda-forge "${specs[@]}" "${@:3}" >/dev/null
}

# The tests start and stop them. A system's own package would leave a service listening.
need_servers() {
  cmp -s scripts/servers.txt "$TENSORFERRY_SERVERS/servers.txt" && return
  install_from_conda_forge "$TENSORFERRY_SERVERS" scripts/servers.txt
  cp scripts/servers.txt "$TENSORFERRY_SERVERS/"
}

# Their Python is of the same version as ours, so that both load the same extension.
need_peers() {
  need_packages git
  local wanted version
  version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  wanted=$(cat scripts/peers*.txt && echo "$version")
  if [ "$wanted" = "$(cat "$TENSORFERRY_PEERS/peers.txt" 2>/dev/null)" ]; then return; fi
  install_from_conda_forge "$TENSORFERRY_PEERS" scripts/peers.txt "python=$version"
  "$TENSORFERRY_PEERS/bin/python" -m pip install --quiet --root-user-action=ignore -r scripts/peers-requirements.txt
  "$TENSORFERRY_PEERS/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps -r scripts/peers-unresolved.txt
  echo "$wanted" >"$TENSORFERRY_PEERS/peers.txt"
}

need_nvidia_headers() {
  local wheel
  for wheel in $(grep -v '^#' scripts/nvidia.txt); do
    [ ! -d "$TENSORFERRY_NVIDIA/$wheel" ] || continue
    echo "Installing $wheel in $TENSORFERRY_NVIDIA" >&2
    rm -rf "$TENSORFERRY_NVIDIA/partial"
    "$python" -m pip install --quiet --no-deps --target "$TENSORFERRY_NVIDIA/partial" "$wheel"
    mv "$TENSORFERRY_NVIDIA/partial" "$TENSORFERRY_NVIDIA/$wheel"
  done
}

# What the bridge to Core ML is tested on, where there is no Core ML.
need_objective_c() { need_packages clang gobjc libgnustep-base-dev libblocksruntime-dev; }

need_sanitizers() { need_packages clang libclang-rt-dev llvm; }

# Arm's libraries are unpacked in a folder of their own, so that the system's packages stay as they are. It takes Debian:
# Ubuntu keeps them on other servers.
need_arm() {
  need_packages g++-aarch64-linux-gnu qemu-user
  local wanted=("${libraries[@]}" libcurl4-openssl-dev libstdc++6) work=$TENSORFERRY_ARM/apt package
  [ "${wanted[*]}" != "$(cat "$TENSORFERRY_ARM/packages.txt" 2>/dev/null)" ] || return 0
  echo "Unpacking Arm's libraries in $TENSORFERRY_ARM" >&2
  rm -rf "$TENSORFERRY_ARM"
  mkdir -p "$work/lists/partial" "$work/archives/partial"
  touch "$work/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$work" -o Dir::Cache="$work"
    -o Dir::State::status="$work/status" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends "${wanted[@]}"
  for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$TENSORFERRY_ARM"; done
  find "$TENSORFERRY_ARM" -lname '/*' -exec sh -c 'ln -sfn "$TENSORFERRY_ARM$(readlink "$1")" "$1"' sh {} ';'
  rm -rf "$work"
  echo "${wanted[*]}" >"$TENSORFERRY_ARM/packages.txt"
}

# PyTorch for CUDA takes gigabytes, so it is installed only where there is a GPU.
need_gpu_python() {
  gpu_python=${TENSORFERRY_GPU_PYTHON:-$cache/gpu/bin/python}
  if [ -n "${TENSORFERRY_GPU_PYTHON:-}" ] || cmp -s scripts/gpu-requirements.txt "$cache/gpu/requirements.txt"; then return; fi
  echo "Installing PyTorch, CuPy, JAX and nvTIFF in $cache/gpu" >&2
  python3 -m venv --clear "$cache/gpu"
  "$gpu_python" -m pip install --quiet -r scripts/requirements.txt -r scripts/gpu-requirements.txt
  cp scripts/gpu-requirements.txt "$cache/gpu/requirements.txt"
}

# The Python that the GPU bundle's extension is compiled for, and in "packages", what the bundle carries for it.
need_bundle_python() {
  bundle_python=$cache/gpu-bundle
  local wanted pip=("$bundle_python/bin/python" -m pip install --quiet --root-user-action=ignore)
  wanted=$(cat scripts/gpu_bundle/*python*.txt && grep '^nanobind' scripts/requirements.txt && grep '^nvidia' scripts/gpu-requirements.txt)
  if [ "$wanted" = "$(cat "$bundle_python/wanted.txt" 2>/dev/null)" ]; then return; fi
  install_from_conda_forge "$bundle_python" scripts/gpu_bundle/python.txt
  "${pip[@]}" -r <(grep '^nanobind' scripts/requirements.txt)
  "${pip[@]}" --no-compile --target "$bundle_python/packages" -r scripts/gpu_bundle/python-packages.txt \
    -r <(grep '^nvidia' scripts/gpu-requirements.txt)
  echo "$wanted" >"$bundle_python/wanted.txt"
}

build_folder() { if [ "$1" = dev ]; then echo build; else echo "build/$1"; fi; }

need_libraries() {
  need_packages g++ cmake ninja-build ccache "${libraries[@]}"
  [ -n "$(compgen -G '/usr/include/*/curl/curl.h')" ] || need_packages libcurl4-openssl-dev # Its other flavours conflict.
}

# configure PRESET
configure() {
  need_libraries
  local options=(-DTENSORFERRY_WERROR="${TENSORFERRY_WERROR:-OFF}")
  if [ "$1" = dev ] && [ -x "$python" ] && "$python" -c 'import nanobind' 2>/dev/null; then
    options+=(-DTENSORFERRY_PYTHON=ON -DPython_EXECUTABLE="$python")
  fi
  if [ "$1" = dev ] && [ -f "$TENSORFERRY_PEERS/peers.txt" ]; then options+=(-DGGML_ROOT="$TENSORFERRY_PEERS"); else options+=(-UGGML_ROOT); fi
  if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 # Lets every checkout share the cache.
  cmake --preset "$1" "${options[@]}" --log-level=WARNING >/dev/null
}

# build PRESET [TARGET...]
build() {
  configure "$1"
  ninja -C "$(build_folder "$1")" -j "$(getconf _NPROCESSORS_ONLN)" "${@:2}"
}
