# Builds and tests the small library, for ./dev.

test_small() {
  need_python
  need_peers
  build dev tensorferry_cli _core transcript cuda_double
  build small
  "$python" -m pytest tests/small "$@"
}
