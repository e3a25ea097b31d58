#!/usr/bin/env bash
# Prints a release's section of the changelog. It fails if the tag is not the project's version, or has no section.
#
# usage: notes.sh TAG
set -euo pipefail
cd "$(dirname "$0")/../.."
version=${1#v}

if ! grep -qF "project(tensorferry VERSION $version " CMakeLists.txt; then
  echo "The tag is $1, but CMakeLists.txt has another version." >&2
  exit 1
fi
notes=$(awk -v version="$version" '/^## / { inside = $2 == version; next } inside' CHANGELOG.md)
if [ -z "$notes" ]; then
  echo "CHANGELOG.md has no section \"## $version\"." >&2
  exit 1
fi
# A release's page is not in the tree, so links to files need their whole address.
tree=${GITHUB_SERVER_URL:-}/${GITHUB_REPOSITORY:-}/blob/$1
sed -E "s|\]\(([^:)]+)\)|]($tree/\1)|g" <<<"$notes"
