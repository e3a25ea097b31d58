# The C++ tests, the bridge against the real MLMultiArray, and the Python package. ./dev is for Debian and Ubuntu.
name: macOS
on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-26
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: >
          brew install ninja highway isa-l libdeflate zstd xz jpeg-turbo webp liblerc libpng nettle fmt pugixml libyaml
          nlohmann-json cli11 protozero googletest libtiff
      - run: echo "CMAKE_PREFIX_PATH=$(brew --prefix)" >>"$GITHUB_ENV"
      - run: cmake --preset dev && cmake --build build
      - run: ctest --test-dir build --output-on-failure
      - run: build/tensorferry bench handoff
      - run: pip install .
      - name: The main job, from outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          "$GITHUB_WORKSPACE/build/examples/write_model" model/
          tensorferry convert model/ model.gguf --quantize Q4_K_M
          python -c 'import tensorferry as ferry; assert ferry.diff("model", "model.gguf", atol=0.02).equal'
