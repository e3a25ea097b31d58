name: Linux
on: [push, pull_request, workflow_dispatch]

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
        runner: [ubuntu-24.04]
        commands: ["demo, test, fuzz 0", "test-peers, test-servers", "lint, analyze", test-sanitize-all, test-threads, test-arm]
        include:
          - {runner: ubuntu-24.04-arm, commands: "demo, test"}
    env:
      TENSORFERRY_WERROR: "ON"
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git zstd
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: contains(matrix.commands, 'peers')
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: ccache-${{ strategy.job-index }}-
      - shell: bash
        env:
          COMMANDS: ${{ matrix.commands }}
        run: tr , '\n' <<<"$COMMANDS" | xargs -L1 ./dev

  packages:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: ./dev package
      - uses: actions/upload-artifact@v4
        with: {name: packages, path: build/dist}
