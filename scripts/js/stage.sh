# shellcheck shell=bash
# Copies the JavaScript into a scratch folder that has its packages, and moves there. Sourced.
# The SDK and the template are embedded in the binary, so no node_modules may lie among them.

"$ROOT/scripts/setup" js
use_node

STAGE=$(mktemp -d "$CACHE/js/stage.XXXXXX")
trap 'rm -rf "$STAGE"' EXIT

cd "$ROOT" || exit
tar -cf - guest-sdk/js examples/*-js tests/operators/*-js tests/conformance docs/guides/js-sdk.md |
    tar -xf - -C "$STAGE"
cd "$STAGE" || exit
mkdir guest-sdk/js/wit node_modules
cp "$ROOT/wit/operator.wit" guest-sdk/js/wit
cp -R "$CACHE/js/sdk/node_modules" guest-sdk/js
ln -s ../guest-sdk/js node_modules/tidemill-sdk
# Not at the top, where the SDK's build would take it for a project to install.
for folder in examples tests; do echo '{ "type": "module" }' >"$folder/package.json"; done
