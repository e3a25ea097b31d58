# Builds, tests and publishes a release when a tag is pushed. Started by hand, it does all but publish. See
# docs/releasing.md.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  notes:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - name: Check the tag against the version, and take the notes from the changelog
        if: github.event_name == 'push'
        run: scripts/release/notes.sh "$GITHUB_REF_NAME" >notes.md
      - uses: actions/upload-artifact@v6
        if: github.event_name == 'push'
        with: {name: notes, path: notes.md, if-no-files-found: error}

  test-linux:
    needs: notes
    uses: ./.github/workflows/linux.yml

  test-macos:
    needs: notes
    uses: ./.github/workflows/macos.yml

  wheels:
    needs: notes
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-26, windows-2025]
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: msys2/setup-msys2@v2
        if: runner.os == 'Windows'
        with: {msystem: UCRT64, path-type: inherit, update: true, cache: false}
      - name: Put MSYS2's compiler before the runner's own
        if: runner.os == 'Windows'
        shell: msys2 {0}
        run: cygpath --windows /ucrt64/bin >>"$GITHUB_PATH"
      - run: python -m pip install cibuildwheel==4.4.0
      - if: runner.os != 'Windows'
        run: python -m cibuildwheel --output-dir build/dist
      - if: runner.os == 'Windows'
        shell: pwsh # Git's bash would put its own MinGW's DLLs before those of the compiler.
        run: python -m cibuildwheel --output-dir build/dist
      - uses: actions/upload-artifact@v6
        with: {name: "release-wheels-${{ matrix.runner }}", path: build/dist/*.whl, if-no-files-found: error}

  program:
    needs: notes
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: linux-x86_64, runner: ubuntu-24.04, image: "quay.io/pypa/manylinux_2_28_x86_64:2026.12.09-1"}
          - {system: linux-arm64, runner: ubuntu-24.04-arm, image: "quay.io/pypa/manylinux_2_28_aarch64:2026.12.09-1"}
          - {system: macos-arm64, runner: macos-26}
          - {system: windows-x86_64, runner: ubuntu-24.04, image: "debian:12"}
    env:
      SYSTEM: ${{ matrix.system }}
      IMAGE: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - if: runner.os == 'Linux'
        run: docker run --rm --volume "$PWD:/project" "$IMAGE" /project/scripts/release/program.sh "$SYSTEM"
      - if: runner.os == 'macOS'
        run: scripts/release/program.sh "$SYSTEM"
      - uses: actions/upload-artifact@v6
        with: {name: "release-program-${{ matrix.system }}", path: build/dist, if-no-files-found: error}

  # The Debian packages, and the source distribution.
  debian:
    needs: notes
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04, files: "build/dist/*.deb\nbuild/dist/*.tar.gz"}
          - {architecture: arm64, runner: ubuntu-24.04-arm, files: build/dist/*.deb}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - run: ./dev package
      - uses: actions/upload-artifact@v6
        with: {name: "release-debian-${{ matrix.architecture }}", path: "${{ matrix.files }}", if-no-files-found: error}

  # Each archive runs on a machine that did not build it, and that has an older system where GitHub offers one.
  try-program:
    needs: program
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: linux-x86_64, runner: ubuntu-24.04}
          - {system: linux-arm64, runner: ubuntu-24.04-arm}
          - {system: macos-arm64, runner: macos-15}
          - {system: windows-x86_64, runner: windows-2022}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: actions/download-artifact@v7
        with: {name: "release-program-${{ matrix.system }}", path: dist}
      - run: python scripts/release/smoke_test.py dist/*

  try-debian:
    needs: debian
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v7
        with: {name: "release-debian-${{ matrix.architecture }}", path: dist}
      - run: apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y python3 ./dist/*.deb
      - run: python3 scripts/release/smoke_test.py /usr/bin/tensorferry

  # Only this job can write to the repository, and it runs none of the project's code.
  publish:
    if: github.event_name == 'push'
    needs: [test-linux, test-macos, wheels, try-program, try-debian]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with: {pattern: release-*, path: dist, merge-multiple: true}
      - uses: actions/download-artifact@v7
        with: {name: notes}
      - working-directory: dist
        run: sha256sum -- * >../SHA256SUMS
      - name: Attach the files to a draft, and publish it once it has them all
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          TAG: ${{ github.ref_name }}
        run: |
          gh release view "$TAG" >/dev/null 2>&1 ||
            gh release create "$TAG" --draft --verify-tag --title "tensorferry ${TAG#v}" --notes-file notes.md
          gh release upload "$TAG" --clobber dist/* SHA256SUMS
          gh release edit "$TAG" --draft=false
