// Installs what a build needs: the project's own dependencies, and the pinned toolchain.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const SDK = fileURLToPath(new URL("..", import.meta.url));

/** A failure whose message says all that the author needs. */
export class BuildError extends Error {}

/** @param {(string | Buffer)[]} parts */
export function digest(parts) {
  return parts.reduce((hash, part) => hash.update(part).update("\0"), createHash("sha256")).digest("hex");
}

/** @param {string} path */
export const readIfThere = (path) => (fs.existsSync(path) ? fs.readFileSync(path) : Buffer.alloc(0));

/** @type {(folder: string, ...words: string[]) => void} */
function npm(folder, ...words) {
  const { status } = spawnSync("npm", [...words, "--no-audit", "--no-fund", "--loglevel=error"], {
    cwd: folder,
    stdio: ["ignore", process.stderr, process.stderr],
  });
  if (status !== 0)
    throw new BuildError(`\`npm ${words[0]}\` failed in ${folder}; fix what it reports, then try again`);
}

/** Runs `npm install` in the current folder, if its manifests have changed since the last time. */
export function installDependencies() {
  if (!fs.existsSync("package.json")) return;
  const stamp = join("node_modules", ".tidemill-installed");
  const manifests = () => digest(["package.json", "package-lock.json", join(SDK, "package.json")].map(readIfThere));
  if (readIfThere(stamp).toString() === manifests()) return;
  npm(process.cwd(), "install");
  fs.mkdirSync(dirname(stamp), { recursive: true });
  fs.writeFileSync(stamp, manifests());
}

/** Returns the toolchain's folder. It is large, so projects with the same pinned versions share it. */
export function installToolchain() {
  const pins = join(SDK, "tools", "toolchain");
  const files = ["index.js", "package.json", "package-lock.json"];
  const id = digest([process.platform, process.arch, ...files.map((file) => fs.readFileSync(join(pins, file)))]);
  const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "tidemill", "js-toolchain");
  const folder = join(cache, id.slice(0, 16));
  if (fs.existsSync(folder)) return folder;

  console.error(`Installing componentize-js and esbuild into ${folder}, once for all projects.`);
  fs.mkdirSync(cache, { recursive: true });
  // Rename the folder into place once it is complete, so that an interrupted install never looks finished.
  const partial = fs.mkdtempSync(`${folder}-partial-`);
  try {
    for (const file of files) fs.copyFileSync(join(pins, file), join(partial, file));
    npm(partial, "ci", "--ignore-scripts", "--include=optional");
    fs.renameSync(partial, folder);
  } catch (error) {
    // Another build may have finished the same install first.
    if (!fs.existsSync(folder)) throw error;
  } finally {
    fs.rmSync(partial, { recursive: true, force: true });
  }
  return folder;
}
