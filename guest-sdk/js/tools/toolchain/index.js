// The build's tools. This folder is copied to the cache, and they are installed beside it there.

export { componentize } from "@bytecodealliance/componentize-js";
export { build } from "esbuild";
