# The C++ tests, the bridge against the real MLMultiArray, and the Python package, with Homebrew's libraries. ./dev is
# for Debian and Ubuntu.
name: macOS
on:
  push:
    branches: ["**"]
  pull_request:
  workflow_dispatch:
  workflow_call: # For a tag, the release's workflow calls this one.

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-26]
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - run: >
          brew install ninja highway isa-l libdeflate zstd xz jpeg-turbo webp liblerc libpng nettle fmt pugixml
          libyaml nlohmann-json cli11 protozero googletest libtiff
      - run: echo "CMAKE_PREFIX_PATH=$(brew --prefix)" >>"$GITHUB_ENV"
      - run: cmake --preset dev && cmake --build build
      - run: ctest --test-dir build --output-on-failure
      - run: build/tensorferry bench handoff
      - run: python -m venv "$RUNNER_TEMP/venv" && "$RUNNER_TEMP/venv/bin/pip" install .
      - run: '"$RUNNER_TEMP/venv/bin/python" scripts/release/smoke_test.py --system-libraries'
