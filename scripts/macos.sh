# Compiles for macOS on Linux, for ./dev.
