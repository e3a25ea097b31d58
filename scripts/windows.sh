# Builds for Windows on Debian, and tests under Wine, for ./dev.
