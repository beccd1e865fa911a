#!/bin/sh
# Generates C bindings from the WIT, and builds src/*.c against them as build/operator.wasm.
set -eu

need() {
    command -v "$1" >/dev/null && return
    printf 'This needs %s. Install it with:\n  %s\n' "$1" "$2" >&2
    exit 1
}

# With wasi-sdk, set WASI_CC to its bin/clang and WASI_SYSROOT to its share/wasi-sysroot.
need "${WASI_CC:=clang}" "sudo apt-get install clang lld wasi-libc libclang-rt-dev-wasm32"
need wit-bindgen "cargo install wit-bindgen-cli --version 0.60.0 --locked"

wit-bindgen c --out-dir build tidemill-sdk/wit/operator.wit
"$WASI_CC" --target=wasm32-wasi --sysroot="${WASI_SYSROOT:-/usr}" -mexec-model=reactor -std=c11 -O2 -Wl,--strip-debug \
    -I build -o build/operator.wasm src/*.c build/operator.c build/operator_component_type.o
