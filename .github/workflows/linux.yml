name: Linux
on:
  push:
    branches: ["**"]
  pull_request:
  workflow_dispatch:
  workflow_call: # For a tag, the release's workflow calls this one.

permissions:
  contents: read

jobs:
  dev:
    name: ${{ matrix.commands }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, commands: "demo, test, fuzz 0"}
          - {runner: ubuntu-24.04, commands: "test-peers, test-servers", conda: true}
          - {runner: ubuntu-24.04, commands: "lint, analyze", conda: true}
          - {runner: ubuntu-24.04, commands: test-sanitize-all}
          - {runner: ubuntu-24.04, commands: test-threads}
          - {runner: ubuntu-24.04, commands: test-arm}
          - {runner: ubuntu-24.04, commands: test-windows, conda: true}
          - {runner: ubuntu-24.04, commands: test-small, conda: true}
          - {runner: ubuntu-24.04, commands: compile-macos}
          - {runner: ubuntu-24.04-arm, commands: "demo, test"}
    env:
      TENSORFERRY_WERROR: "ON"
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git zstd
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.conda
      - uses: actions/cache@v5
        with:
          path: ~/.cache/ccache
          key: ccache-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: ccache-${{ strategy.job-index }}-
      - shell: bash
        env:
          COMMANDS: ${{ matrix.commands }}
        run: tr , '\n' <<<"$COMMANDS" | xargs -L1 ./dev

  packages:
    if: github.workflow == 'Linux' # The release's workflow makes its own.
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - run: ./dev package
      - uses: actions/upload-artifact@v6
        with: {name: packages, path: build/dist}
