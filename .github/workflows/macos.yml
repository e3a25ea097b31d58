# The bridge to Core ML, against the real MLMultiArray.
name: macOS
on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  coreml:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: >
          brew install ninja highway isa-l libdeflate zstd xz jpeg-turbo webp liblerc fmt pugixml nlohmann-json cli11
          protozero googletest libtiff
      - run: cmake --preset dev -DCMAKE_PREFIX_PATH="$(brew --prefix)"
      - run: cmake --build build --target bridge_tests tensorferry_cli
      - run: build/tests/coreml/bridge_tests
      - run: build/tensorferry bench handoff
