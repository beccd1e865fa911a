// Tests the build up to the point where it would make a component, which takes too long to repeat.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { bundle } from "../tools/bundle.js";
import { installToolchain, SDK } from "../tools/install.js";

const project = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "100% a project ")));
process.chdir(project);
after(() => fs.rmSync(project, { recursive: true }));
const { build } = await import(pathToFileURL(join(installToolchain(), "index.js")));

function write(path, text) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, text);
}

fs.mkdirSync("node_modules");
fs.symlinkSync(SDK, "node_modules/tidemill-sdk");

const runBuild = (source, env) =>
  spawnSync("/bin/sh", [join(SDK, "build.sh"), source, "out.wasm"], { encoding: "utf8", env });

test("TypeScript and packages are bundled, with their lines, and only a change changes the bundle", async () => {
  write("node_modules/twice/index.js", "module.exports = (n) => n * 2;");
  write("src/50% off.ts", 'import twice from "twice";\n\nexport default (n: number): number => twice(n) + 12345;');
  write("src/operator.js", 'export { default } from "./50% off.ts";');
  const script = await bundle(build, "src/operator.js");
  const origins = JSON.parse(script.match(/const TIDEMILL_ORIGINS = (.*);/)[1]);
  const originOf = (code) => origins[script.split("\n").findIndex((line) => line.includes(code))];
  assert.equal(originOf("12345"), "src/50% off.ts:3");
  assert.equal(originOf("=> n * 2"), "node_modules/twice/index.js:1");
  assert.equal(originOf("function openInstance"), "");

  assert.equal(await bundle(build, "src/operator.js"), script);
  write("node_modules/twice/index.js", "module.exports = (n) => n + n;");
  assert.notEqual(await bundle(build, "src/operator.js"), script);
});

test("source that cannot be bundled is explained, on standard error", () => {
  write("files.js", 'import fs from "node:fs";\nexport default fs;');
  write("nothing.js", "export const operator = 1;");
  for (const [source, cause] of [
    ["files.js", /sandbox without Node's modules.*files\.js:1/s],
    ["nothing.js", /No matching export in "nothing.js" for import "default"/],
    ["absent.js", /absent.js does not exist/],
  ]) {
    const { status, stdout, stderr } = runBuild(source);
    assert.deepEqual([status, stdout], [1, ""]);
    assert.match(stderr, cause);
  }
});

test("an old Node.js is named, with the way to a newer one", () => {
  write("old.cjs", 'Object.defineProperty(process, "versions", { value: { node: "20.18.3" } });');
  const { status, stderr } = runBuild("any.js", { ...process.env, NODE_OPTIONS: "--require ./old.cjs" });
  assert.equal(status, 1);
  assert.match(stderr, /needs Node.js 20.19 or newer.*nvm install/s);
});
