// Joins an operator, its imports and the SDK into the one script that becomes the component.

/** @import { build as Build } from "./toolchain/index.js" */

import { existsSync } from "node:fs";
import { isBuiltin, SourceMap } from "node:module";
import { resolve, sep } from "node:path";

import { BuildError, SDK } from "./install.js";

const ENTRY = "<entry>";

/** @param {string} source */
const entryPoint = (source) => `
  import * as state from "tidemill:operator/state@0.1.0";
  import * as flow from "tidemill:operator/flow@0.1.0";
  import { connect } from "tidemill-sdk/component";
  import operator from ${JSON.stringify(resolve(source))};
  export const { processor, migration } = connect(operator, { state, flow }, () => TIDEMILL_ORIGINS);
`;

/** @type {(build: typeof Build, source: string) => Promise<string>} */
export async function bundle(build, source) {
  if (!existsSync(source)) throw new BuildError(`${source} does not exist; name the operator's source file`);
  const built = build({
    stdin: { contents: entryPoint(source), sourcefile: ENTRY, resolveDir: process.cwd() },
    bundle: true,
    format: "esm",
    // The engine has the web's globals and none of Node's, so packages' browser builds are the ones that fit.
    platform: "browser",
    target: "es2023",
    external: ["tidemill:operator/*"],
    sourcemap: "external",
    outfile: "bundle.js",
    write: false,
    logLevel: "warning",
    plugins: [
      {
        name: "tidemill",
        setup(bundler) {
          const text = "an operator runs in a sandbox without Node's modules; use a package that works in browsers";
          bundler.onResolve({ filter: /^node:/ }, ({ path }) => (isBuiltin(path) ? { errors: [{ text }] } : undefined));
        },
      },
    ],
  });
  const { outputFiles } = await built.catch((error) => {
    throw error.errors ? new BuildError(`${source} could not be bundled; fix the errors above`) : error;
  });
  const [map, script] = [".map", ".js"].map(
    (ending) => outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "",
  );
  return `${script}\nconst TIDEMILL_ORIGINS = ${JSON.stringify(origins(script, map))};\n`;
}

/**
 * The file and line that each line of the script came from, for stacks. The SDK's own are left blank.
 * @type {(script: string, map: string) => string[]}
 */
function origins(script, map) {
  const sourceMap = new SourceMap(JSON.parse(map));
  const hidden = [resolve(ENTRY), resolve(SDK) + sep];
  return script.split("\n").map((text, line) => {
    const entry = sourceMap.findEntry(line, text.length - text.trimStart().length);
    if (!("originalSource" in entry)) return "";
    const path = decodeURIComponent(entry.originalSource);
    return hidden.some((start) => resolve(path).startsWith(start)) ? "" : `${path}:${entry.originalLine + 1}`;
  });
}
