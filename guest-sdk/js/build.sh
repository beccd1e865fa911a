#!/bin/sh
# Builds an operator, from its project's folder: sh tidemill-sdk/build.sh SOURCE MODULE.wasm
# It is shell so that it can explain a Node.js that is missing or too old.
set -eu
# Standard output belongs to the job's data.
exec >&2

recent='var v = process.versions.node.split("."); process.exit(v[0] * 1000 + +v[1] < 20019 ? 1 : 0)'
if ! node -e "$recent" 2>/dev/null || ! command -v npm >/dev/null; then
    echo "Building this operator needs Node.js 20.19 or newer, and npm."
    echo "Found Node.js: $(node --version 2>/dev/null || echo none); npm: $(npm --version 2>/dev/null || echo none)."
    echo "Get both from https://nodejs.org/en/download or with one of these, then try again:"
    echo "  nvm install --lts"
    echo "  brew install node"
    echo "  conda install --channel conda-forge nodejs"
    exit 1
fi

exec node -- "$(dirname -- "$0")/tools/build.js" "$@"
